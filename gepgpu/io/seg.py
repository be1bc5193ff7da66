"""SEG files: a row for each segment of constant copy number in each sample."""

import os
import re
from collections.abc import Iterable

import pandas as pd

from gepgpu.errors import InputError
from gepgpu.io.delimited import open_table
from gepgpu.io.names import names_ids, names_samples, simplified
from gepgpu.io.parquet import is_parquet, parquet_columns
from gepgpu.io.source import kind_of, located, suffixes
from gepgpu.io.store import is_store
from gepgpu.io.table import Table

CHROMOSOME = ("chromosome", "chrom", "chr", "seqnames", "chromosomename", "chromosomescaffoldname")
START = (
    "start",
    "locstart",
    "chromstart",
    "startposition",
    "startpos",
    "startbp",
    "genestartbp",
    "txstart",
)
END = ("end", "locend", "chromend", "endposition", "endpos", "endbp", "geneendbp", "stop", "txend")
MEAN = ("segmean", "segmentmean", "mean", "segcn", "log2", "log2ratio", "logratio", "value")


def is_seg(data: object) -> bool:
    """By the file's name, or by columns for a chromosome and a segment's mean."""
    columns: Iterable[object]
    if isinstance(data, pd.DataFrame):
        columns = data.columns
    elif (
        not isinstance(data, str | os.PathLike)
        or is_store(path := located(data))
        or kind_of(path) == ".h5ad"
    ):
        return False
    elif ".seg" in suffixes(path)[-2:]:
        return True
    elif is_parquet(path):
        columns = parquet_columns(path)
    else:
        with open_table(path) as text:
            columns = text.header
    names = set(map(simplified, columns))
    # One sample's probes have a log ratio too, but no column of samples.
    segmented = any(
        name.startswith(("seg", "num")) or name == "id" or names_samples(name) for name in names
    )
    return bool(segmented and names.intersection(CHROMOSOME) and names.intersection(MEAN))


def seg_columns(table: Table, notes: list[str]) -> list[int]:
    """Where sample, chromosome, start, end and mean are: by name, or else by SEG's fixed order."""
    names = list(map(simplified, table.frame.columns))
    ids = [i for i, name in enumerate(table.frame.columns) if names_ids(name)]
    means = [i for i, name in enumerate(names) if re.search("mean|log|ratio", name)]
    found = [table.find(*known) for known in (("sample",), CHROMOSOME, START, END, MEAN)]
    chromosome, last = 1 if found[1] is None else found[1], len(names) - 1
    usual = [*ids, chromosome - 1][0], chromosome, chromosome + 1, chromosome + 2, [*means, last][0]
    columns = [default if at is None else at for at, default in zip(found, usual, strict=True)]
    whole = len(set(columns)) == 5 and min(columns) >= 0 and max(columns) <= last
    if not whole or re.search("^num|probe|mark|pval|^p$", names[columns[-1]]):
        raise InputError(
            f"{table.source} is not a SEG file. It needs the columns sample, chromosome, start, "
            "end and seg.mean."
        )
    if found[-1] is None:
        notes.append(
            f"Copy number is the column {table.frame.columns[columns[-1]]!r} of {table.source}."
        )
    return columns
