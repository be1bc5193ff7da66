"""A large TSV, against pyarrow's bare reader: python -m benchmarks.loading"""

import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
from pyarrow import csv

import gepgpu
from benchmarks import jobs

# The peak that loading adds to a new process.
MEMORY = """
import sys, gepgpu
peak = lambda: 1024 * int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
gepgpu.Cohort
before = peak()
gepgpu.Cohort(sys.argv[1])
print(peak() - before)
"""


def main():
    jobs.describe_machine("pyarrow")
    expression = jobs.survival_tables(jobs.PROBES, 559)[0].round(5)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "expression.tsv")
        table = pa.Table.from_pandas(expression.reset_index())
        csv.write_csv(table, path, csv.WriteOptions(delimiter="\t", quoting_style="none"))
        tabs = csv.ParseOptions(delimiter="\t")
        seconds, (cohort, _) = jobs.in_turn(lambda: gepgpu.Cohort(path), lambda: csv.read_csv(path, parse_options=tabs))
        assert (cohort.matrix.view.read(range(jobs.PROBES)) == expression).all(axis=None)
        peak = int(subprocess.check_output([sys.executable, "-c", MEMORY, path]))
        size = path.stat().st_size
    print("| TSV | `Cohort` | pyarrow | Ratio | Memory, over the matrix's |\n|---|--:|--:|--:|--:|")
    ours, peer = seconds
    print(f"| 54,675 x 559, {size / 1e6:.0f} MB | {ours:.2f} s | {peer:.2f} s | {ours / peer:.2f} | {peak / (8 * expression.size):.1f} |")


if __name__ == "__main__":
    main()
