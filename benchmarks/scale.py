"""Cohorts larger than the memory limit, and workers against threads

It needs about 9 GB in the temporary folder. Each job is a new process.
"""

import filecmp
import statistics
import tempfile
from pathlib import Path
from timeit import timeit

import pandas as pd
import psutil

import gepgpu
from benchmarks import measure
from benchmarks.cohorts import PROBES
from benchmarks.measure import TWO_THREADS, command, header, row

LIMIT, REPEATS = "256MB", 3
SIZES = (5000, 10_000), (50_000, 1000), (50_000, 10_000), (5000, 100_000)


def warm_scan(small, large):
    """The call alone, since start-up would flatter the ratios, and the memory that it adds."""

    def scan(files):
        cohort = gepgpu.Cohort(files["expression"], files["clinical"])
        gepgpu.scan(cohort, memory_limit=LIMIT, **TWO_THREADS)

    scan(small)
    before = psutil.Process().memory_info().rss
    return timeit(lambda: scan(large), number=1), measure.peak_bytes() - before


def cohort(files):
    return "--expression", files["expression"], "--clinical", files["clinical"], "--backend", "cpu"


def growth(folder, cohorts):
    small = gepgpu.simulate(out=folder / "small", genes=100, samples=50)
    yield header("Genes x samples", "Call", "Working memory", "Whole command", "Its peak RSS")
    for (genes, samples), files in cohorts.items():
        runs = [measure.in_new_process(warm_scan, small, files) for _ in range(REPEATS)]
        call, memory = map(statistics.median, zip(*runs, strict=True))
        flags = "--threads", 2, "--memory-limit", LIMIT, "--out", folder / "out"
        seconds, peak = command("scan", *cohort(files), *flags)
        cells = (
            f"{call:.2f} s",
            f"{memory / 1e6:.0f} MB",
            f"{seconds:.1f} s",
            f"{peak / 1e6:.0f} MB",
        )
        yield row(f"{genes:,} x {samples:,}", *cells)


def others(folder, files):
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
    yield header("Command", "Time", "Peak RSS")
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
        yield row(name, f"{seconds:.1f} s", f"{peak / 1e6:.0f} MB")


def workers(folder):
    files = gepgpu.simulate(out=folder / "usual", genes=PROBES, samples=559)
    signature = "--signature", "G00001,G00002,G00003,G00004,G00005"
    yield header("Job", "Two threads", "Two workers", "Ratio")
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
        yield row(name, f"{a:.1f} s", f"{b:.1f} s", f"{b / a:.2f}")


def lines():
    yield measure.versions("dask", "zarr")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cohorts = {
            (g, s): gepgpu.simulate(out=folder / f"{g}x{s}", genes=g, samples=s) for g, s in SIZES
        }
        yield from growth(folder, cohorts)
        yield from others(folder, cohorts[50_000, 10_000])
        yield from workers(folder)
