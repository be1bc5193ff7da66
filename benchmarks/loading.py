"""A large TSV, against pyarrow's bare reader"""

import tempfile
from pathlib import Path

import pyarrow as pa
from pyarrow import csv

import gepgpu
from benchmarks import jobs, measure
from benchmarks.measure import duration, header, row


def added_bytes(path):
    load = gepgpu.Cohort  # its imports are not counted
    before = measure.peak_bytes()
    load(path)
    return measure.peak_bytes() - before


def lines():
    expression = jobs.SCAN.tables()[0].round(5)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "expression.tsv")
        table = pa.Table.from_pandas(expression.reset_index())
        csv.write_csv(table, path, csv.WriteOptions(delimiter="\t", quoting_style="none"))
        loaded = gepgpu.Cohort(path).matrix.view.read(range(len(expression)))
        assert (loaded == expression).all(axis=None)
        tabs = csv.ParseOptions(delimiter="\t")
        ours, peer = measure.in_turn(
            lambda: gepgpu.Cohort(path), lambda: csv.read_csv(path, parse_options=tabs)
        )
        memory = measure.in_new_process(added_bytes, path) / loaded.nbytes
        name = f"54,675 x 559, {path.stat().st_size / 1e6:.0f} MB"
    yield header("TSV", "`Cohort`", "pyarrow", "Ratio", "Memory, over the matrix's")
    yield row(name, duration(ours), duration(peer), f"{ours / peer:.2f}", f"{memory:.1f}")
