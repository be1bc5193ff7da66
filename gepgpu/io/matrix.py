"""Matrices of numbers with ids on both sides, from text or Parquet."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd

from cpu_fallback.contract import Floats
from gepgpu.errors import InputError
from gepgpu.io.delimited import Delimited, Row, open_table
from gepgpu.io.numbers import NumberReader
from gepgpu.io.parquet import is_parquet, read_parquet
from gepgpu.io.source import File

BATCH_CELLS = 2**17
TOTALS = {"total", "totals", "grand total", "sum", "mean", "average"}


def read_matrix(path: File) -> pd.DataFrame:
    """Read a file whose first column holds the row ids."""
    if is_parquet(path):
        frame = read_parquet(path)
        if isinstance(frame.index, pd.RangeIndex) and frame.index.name is None and not frame.empty:
            if pd.api.types.is_float_dtype(frame.iloc[:, 0]):
                raise InputError(f"{path} has no ids. Put them in the first column.")
            frame = frame.iloc[:, 1:].set_axis(pd.Index(frame.iloc[:, 0]))
        return frame
    with open_table(path) as text:
        corner, *columns = text.header
        ids: list[str] = []
        blocks = [np.empty((0, len(columns)))]
        for batch_ids, values in _batches(text, path):
            ids += batch_ids
            blocks.append(values)
    if ids and ids[-1].strip().lower() in TOTALS:
        raise InputError(f"{path}: the last row, {ids[-1]!r}, sums up the others. Remove it.")
    return pd.DataFrame(np.concatenate(blocks), pd.Index(ids, name=corner), columns, copy=False)


def _batches(text: Delimited, path: File) -> Iterator[tuple[list[str], Floats]]:
    reader, width = NumberReader(text.separator), len(text.header) - 1

    def place(batch: list[Row], index: int) -> str:
        row, column = divmod(index, width)
        line, cells = batch[row]
        return f"{path}, line {line} ({cells[0][:60]!r}), column {text.header[column + 1]!r}"

    while batch := list(islice(text.rows, BATCH_CELLS // width + 1)):
        flat: list[str] = []
        for _, cells in batch:
            flat += cells[1:]
        values = reader.read(flat, partial(place, batch)).reshape(len(batch), width)
        ids = [cells[0] for _, cells in batch]
        kept = [i for i, name in enumerate(ids) if name.strip() or not np.isnan(values[i]).all()]
        yield [ids[i] for i in kept], values[kept]
