"""SEG files: a row for each segment of constant copy number in each sample."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from gepgpu.errors import InputError
from gepgpu.io.delimited import open_table
from gepgpu.io.parquet import is_parquet
from gepgpu.io.source import File, reading
from gepgpu.io.table import Table, simplified

CHROMOSOME = ("chromosome", "chrom", "chr", "seqnames", "chromosomename", "chromosomescaffoldname")
START = ("start", "locstart", "chromstart", "startposition", "startpos", "startbp", "genestartbp")
END = ("end", "locend", "chromend", "endposition", "endpos", "endbp", "geneendbp", "stop")
SAMPLE = ("sample", "id", "sampleid", "samplename", "gdcaliquot", "barcode")
MEAN = ("segmean", "segmentmean", "mean", "segcn", "log2", "log2ratio", "logratio", "value")


def is_seg(data: pd.DataFrame | File) -> bool:
    """By the file's name, or by columns for a chromosome and a segment's mean."""
    columns: Iterable[object]
    if isinstance(data, pd.DataFrame):
        columns = data.columns
    elif ".seg" in (suffix.lower() for suffix in Path(data).suffixes[-2:]):
        return True
    elif is_parquet(data):
        from pyarrow.parquet import read_schema

        with reading(data):
            columns = read_schema(Path(data)).names
    else:
        with open_table(data) as text:
            columns = text.header
    names = set(map(simplified, columns))
    return bool(names.intersection(CHROMOSOME) and names.intersection(MEAN))


def seg_columns(table: Table) -> list[int]:
    """Where sample, chromosome, start, end and mean are: by name, or else by SEG's fixed order."""
    found = [table.find(*names) for names in (SAMPLE, CHROMOSOME, START, END, MEAN)]
    last = table.frame.shape[1] - 1
    chromosome = 1 if found[1] is None else found[1]
    usual = (chromosome - 1, chromosome, chromosome + 1, chromosome + 2, last)
    columns = [default if at is None else at for at, default in zip(found, usual, strict=True)]
    counts_probes = simplified(table.frame.columns[columns[-1]]).startswith("num")
    if len(set(columns)) < 5 or min(columns) < 0 or max(columns) > last or counts_probes:
        raise InputError(
            f"{table.source} is not a SEG file. It needs the columns sample, chromosome, start, "
            "end and seg.mean."
        )
    return columns
