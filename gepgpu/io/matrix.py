"""Matrices of numbers with ids on both sides, from text or Parquet, a strip at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice

import numpy as np

from cpu_fallback.contract import Floats
from gepgpu.errors import InputError
from gepgpu.io.columns import describing
from gepgpu.io.delimited import Delimited, Row, open_table
from gepgpu.io.numbers import NumberReader
from gepgpu.io.parquet import is_parquet, open_parquet_matrix
from gepgpu.io.source import File, reading
from gepgpu.io.tiles import Incoming, Room

BATCH_CELLS = 2**17
TOTALS = {"total", "totals", "grand total", "sum", "mean", "average"}


@contextmanager
def open_matrix(path: File, room: Room) -> Iterator[Incoming]:
    """Open a file whose first column holds the row ids."""
    if is_parquet(path):
        with open_parquet_matrix(path, room) as incoming:
            yield incoming
        return
    with open_table(path) as text:
        head, text = text.peek()
        corner, *names = text.header
        if not names:
            raise InputError(f"{path} has ids and no values. It needs a column for each sample.")
        about = describing(names, lambda column: [cells[column + 1] for _, cells in head])
        first = sum(column == i for i, column in enumerate(about))
        span = slice(1 + first, 1 + first + len(names) - len(about))
        ids: list[str] = []
        aside: dict[int, list[str]] = {column + 1: [] for column in about}
        annotation = [(text.header[column], cells) for column, cells in aside.items()]
        yield Incoming(
            _batches(text, span, path, ids, aside),
            "rows",
            ids,
            text.header[span],
            corner,
            annotation,
        )


def _batches(
    text: Delimited, span: slice, path: File, ids: list[str], aside: dict[int, list[str]]
) -> Iterator[Floats]:
    """The columns of ``span``. Ids are added to ``ids``, and other cells to ``aside``."""
    reader, width = NumberReader(text.separator), span.stop - span.start

    def place(batch: list[Row], index: int) -> str:
        row, column = divmod(index, width)
        line, cells = batch[row]
        return f"{path}, line {line} ({cells[0][:60]!r}), column {text.header[span][column]!r}"

    while True:
        with reading(path):  # here, or whoever is writing the rows would take the error for its own
            batch = list(islice(text.rows, BATCH_CELLS // width + 1))
        if not batch:
            break
        flat: list[str] = []
        for _, cells in batch:
            flat += cells[span]
        values = reader.read(flat, partial(place, batch)).reshape(len(batch), width)
        names = [cells[0].strip() for _, cells in batch]
        kept = [i for i, name in enumerate(names) if name or not np.isnan(values[i]).all()]
        ids += [names[i] for i in kept]
        for column, cells in aside.items():
            cells += [batch[i][1][column] for i in kept]
        yield values[kept]
    if ids and ids[-1].lower() in TOTALS:
        raise InputError(f"{path}: the last row, {ids[-1]!r}, sums up the others. Remove it.")
