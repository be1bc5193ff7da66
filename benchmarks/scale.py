"""Cohorts larger than the memory limit, and workers against threads: python -m benchmarks.scale

It needs about 9 GB in the temporary folder. Each job is a new process.
"""

import filecmp
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import gepgpu
from benchmarks import jobs

LIMIT, REPEATS = "256MB", 3
SIZES = (5000, 10_000), (50_000, 1000), (50_000, 10_000), (5000, 100_000)
# The call alone, warm, since start-up would flatter the ratios. Working memory is what it adds.
SCAN = """
import json, psutil, sys, time, gepgpu

def scan(folder):
    cohort = gepgpu.Cohort(f"{folder}/expression.zarr", f"{folder}/clinical.tsv")
    gepgpu.scan(cohort, backend="cpu", threads=2, memory_limit=sys.argv[3])

scan(sys.argv[1])
before, start = psutil.Process().memory_info().rss, time.perf_counter()
scan(sys.argv[2])
seconds = time.perf_counter() - start
peak = 1024 * int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
print(json.dumps([seconds, peak - before]))
"""


def command(*words):
    """The seconds of a whole command, and the peak resident bytes of its own process."""
    start, peak = time.perf_counter(), 0
    program = [sys.executable, "-m", "gepgpu", *map(str, words)]
    with psutil.Popen(program, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
            peak = max(peak, 1024 * int(status.split()[0]) if status else 0)
            time.sleep(0.05)
    assert process.returncode == 0, program
    return time.perf_counter() - start, peak


def cohort(files):
    return "--expression", files["expression"], "--clinical", files["clinical"], "--backend", "cpu"


def growth(folder, cohorts):
    small = gepgpu.simulate(out=folder / "small", genes=100, samples=50)["clinical"].parent
    print("| Genes x samples | Call | Working memory | Whole command | Its peak RSS |")
    print("|---|--:|--:|--:|--:|")
    for (genes, samples), files in cohorts.items():
        program = [sys.executable, "-c", SCAN, small, files["clinical"].parent, LIMIT]
        runs = [json.loads(subprocess.check_output(program)) for _ in range(REPEATS)]
        call, memory = map(statistics.median, zip(*runs, strict=True))
        flags = "--threads", 2, "--memory-limit", LIMIT, "--out", folder / "out"
        seconds, peak = command("scan", *cohort(files), *flags)
        row = f"{call:.2f} s | {memory / 1e6:.0f} MB | {seconds:.1f} s | {peak / 1e6:.0f} MB"
        print(f"| {genes:,} x {samples:,} | {row} |", flush=True)


def others(folder, files):
    import pandas as pd

    small = gepgpu.simulate(out=folder / "text", genes=10_000, samples=10_000, format="tsv")
    frame = pd.read_csv(small["expression"], sep="\t", index_col=0).astype("float32")
    frame.to_parquet(parquet := folder / "expression.parquet")
    del frame
    limit, out = ("--memory-limit", LIMIT), ("--threads", 2, "--out", folder / "out")
    store = folder / "converted.zarr", "--overwrite"
    paired = (
        "--copy-number",
        files["copy_number"],
        "--genes",
        files["genes"],
        "--loci",
        files["loci"],
    )
    print("\n| Command | Time | Peak RSS |\n|---|--:|--:|")
    for name, words in {
        "`challenge`, 100,000 rivals from all 50,000 x 10,000": (
            "challenge", *cohort(files), "--signature", "G00001,G00002,G00003,G00004,G00005", *out,
        ),
        "`correlate --all-pairs --permutations 1`, 50,000 x 2,000 x 10,000": (
            "correlate", *cohort(files), *paired, "--all-pairs", "--permutations", 1, *out,
        ),
        "`convert`, a 10,000 x 10,000 TSV": ("convert", small["expression"], *store),
        "The same, with `--samples-in rows`": (
            "convert", small["expression"], *store, "--samples-in", "rows",
        ),
        "The same from Parquet": ("convert", parquet, *store),
    }.items():  # fmt: skip
        seconds, peak = command(*words, *limit)
        print(f"| {name} | {seconds:.1f} s | {peak / 1e6:.0f} MB |", flush=True)


def workers(folder):
    files = gepgpu.simulate(out=folder / "usual", genes=jobs.PROBES, samples=559)
    signature = "--signature", "G00001,G00002,G00003,G00004,G00005"
    print("\n| Job | Two threads | Two workers | Ratio |\n|---|--:|--:|--:|")
    for name, words, table in (
        ("`scan`, 600 permutations", ("scan", "--permutations", 600), "genes.tsv"),
        (
            "`challenge`, 20 million draws",
            ("challenge", *signature, "--draws", 20_000_000),
            "top.tsv",
        ),
    ):
        ways = {"threads": ("--threads", 2), "workers": ("--workers", 2, "--threads", 1)}
        runs = [
            [
                command(*words, *cohort(files), *f, "--out", folder / way)[0]
                for way, f in ways.items()
            ]
            for _ in range(REPEATS)
        ]
        assert filecmp.cmp(*(folder / way / table for way in ways), shallow=False)
        a, b = map(statistics.median, zip(*runs, strict=True))
        print(f"| {name} | {a:.1f} s | {b:.1f} s | {b / a:.2f} |", flush=True)


def main(parts):
    jobs.describe_machine("dask", "zarr")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if parts & {"growth", "others"}:
            cohorts = {
                (g, s): gepgpu.simulate(out=folder / f"{g}x{s}", genes=g, samples=s)
                for g, s in SIZES
            }
        if "growth" in parts:
            growth(folder, cohorts)
        if "others" in parts:
            others(folder, cohorts[50_000, 10_000])
        if "workers" in parts:
            workers(folder)


if __name__ == "__main__":
    main(set(sys.argv[1:]) or {"growth", "others", "workers"})
