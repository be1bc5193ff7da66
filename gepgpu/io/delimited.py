"""Delimited text, plain or compressed, as rows of cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from operator import itemgetter
from typing import Any, TextIO, TypeVar

import pyarrow as pa

from gepgpu.errors import InputError
from gepgpu.io.names import names_samples
from gepgpu.io.source import COMPRESSIONS, File, open_binary, reading, suffixes

Row = tuple[int, list[str]]  # the line's number, and its cells
_Line = TypeVar("_Line")

HEAD_LINES = 100  # the layout is judged from these
FEWEST_LINES, HEAD_CELLS, HEAD_CHARACTERS = 8, 2**18, 2**21
SEPARATORS = "\t;,|"  # in order of preference; runs of spaces are the last resort
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class Delimited:
    """A header, and the rows below it, each with one cell for each of its names."""

    header: list[str]
    rows: Iterator[Row]
    separator: str

    def peek(self) -> tuple[list[Row], "Delimited"]:
        """The first rows, and the table with them still to come."""
        head = _head(self.rows, lambda row: len(row[1]), HEAD_CELLS)
        return head, replace(self, rows=chain(head, self.rows))


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


@contextmanager
def open_bytes(path: File) -> Iterator[Any]:
    """Decompressed, if its name says so."""
    compression = COMPRESSIONS.get("".join(suffixes(path)[-1:]))
    with reading(path), open_binary(path) as file, pa.input_stream(file, compression) as stream:
        yield stream


@contextmanager
def open_text(path: File) -> Iterator[TextIO]:
    with open_bytes(path) as stream:
        yield io.TextIOWrapper(stream, encoding="utf-8-sig", newline="")


@contextmanager
def open_rows(path: File) -> Iterator[tuple[Iterator[Row], str]]:
    """Give the rows that are not empty, and the separator."""
    with open_text(path) as text:
        head = _head(text, len, HEAD_CHARACTERS)
        separator = _separator([line for line in head if not line.startswith("#")])
        yield _split(chain(head, text), separator, path), separator


@contextmanager
def open_table(path: File) -> Iterator[Delimited]:
    """Give the table in a file, without the titles, comments and empty columns around it."""
    with open_rows(path) as (rows, separator):
        head = _head(rows, lambda row: len(row[1]), HEAD_CELLS)
        start = _header_position([cells for _, cells in head])
        if start is None and head[1:] and names_samples(head[0][1][0]):  # just a list of samples
            yield Delimited(
                head[0][1][:1], ((n, row[:1]) for n, row in chain(head[1:], rows)), separator
            )
            return
        if start is None:
            raise InputError(
                f"{path} holds no table. It needs a header and at least one row, in two or more "
                "columns separated by tabs or commas."
            )
        header = [cell.strip() for cell in head[start][1]]
        body = head[start + 1 :]
        widths = Counter(len(cells) for _, cells in body)
        one_short = widths.most_common(1)[0][0] == len(header) + 1
        if one_short and any(_filled(cells) > len(header) for _, cells in body):
            header.insert(0, "")  # R names no column for its row names
        used = [
            column
            for column, name in enumerate(header)
            if name or any(column < len(cells) and cells[column].strip() for _, cells in body)
        ]
        filled = sum(_filled(cells) > used[-1] for _, cells in body)
        if header[used[0]] and not header[used[-1]] and 2 * filled > len(body):
            raise InputError(
                f"{path}, line {head[start][0]}: the last column has values and no name, so the "
                "header may be one cell too far left. Move it right, or name that column."
            )
        checked = _rectangular(chain(body, rows), used, path)
        yield Delimited([header[column] for column in used], checked, separator)


def _head(lines: Iterator[_Line], size: Callable[[_Line], int], enough: int) -> list[_Line]:
    """The first lines: fewer where they are so long that they would fill the memory."""
    head, taken = [], 0
    for line in islice(lines, HEAD_LINES):
        head.append(line)
        taken += min(size(line), enough // FEWEST_LINES)
        if taken >= enough:
            break
    return head


def _separator(lines: list[str]) -> str:
    """The one that cuts the most lines into the same number of cells, or one fewer."""

    def agreement(separator: str) -> int:
        rows = (re.sub(r'"[^"]*"', "x", line) for line in lines if line.strip())
        widths = Counter(row.count(separator) for row in rows)
        usual = max(widths, key=lambda width: (widths[width], width), default=0)
        return usual and widths[usual] + (usual > 1 and widths[usual - 1] > 0)

    best = max(SEPARATORS, key=agreement)
    if agreement(best):
        return best
    spaced = sum(len(line.split()) > 1 for line in lines)
    return " " if 2 * spaced > sum(bool(line.strip()) for line in lines) else "\t"


def _split(lines: Iterable[str], separator: str, path: File) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 0
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line + 1, cells
            line = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line + 1}: {error}. Remove the stray quotation mark, or close it."
        ) from None


def _filled(cells: list[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return next((i + 1 for i in reversed(range(len(cells))) if cells[i].strip()), 0)


def _header_position(head: list[list[str]]) -> int | None:
    """The first row that is not a title or a comment, if there is a row below it."""
    counts = [sum(bool(cell.strip()) for cell in cells) for cells in head]
    numeric = [any(map(is_number, cells[1:])) for cells in head]
    for i in range(len(head) - 1):
        cells, below = head[i], head[i + 1]
        if cells[0].startswith("#"):
            if _filled(cells) == len(below) > 1 and numeric[i + 1] and below[0][:1] != "#":
                return i
            continue
        lone_sample = _filled(cells) == _filled(below) == 2 and not cells[0].strip()
        if not lone_sample and (counts[i] < 2 or 2 * counts[i] < counts[i + 1]):
            continue
        # A title of several cells is shorter than the row of names that follows it.
        names = next((j for j in range(i + 1, len(head)) if counts[j] > counts[i]), None)
        if names and _is_title(head, numeric, i, names):
            continue
        return i
    return None


def _is_title(head: list[list[str]], numeric: list[bool], row: int, names: int) -> bool:
    """Where it is just one cell short, it could also be R's header above a row of data."""
    short_by, later = _filled(head[names]) - _filled(head[row]), numeric[names + 1 :]
    wordy = not numeric[names] and not {"", "NA"} & set(head[names][1 : _filled(head[names])])
    if short_by > 1 and 2 * sum(_filled(cells) > _filled(head[row]) for cells in head) > len(head):
        return True
    return short_by > 0 and wordy and 2 * sum(later) > len(later)


def _rectangular(rows: Iterable[Row], used: list[int], path: File) -> Iterator[Row]:
    width, select = used[-1] + 1, itemgetter(*used)
    unnamed = sorted(set(range(width)) - set(used))
    for line, cells in rows:
        if len(cells) == width and not unnamed and cells[0][:1] != "#":
            yield line, cells
        elif cells[0].startswith("#") and (len(cells) < width or _filled(cells) == 1):
            continue
        elif len(cells) < width or _filled(cells) > width:
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells, where the header has {width}. Check "
                "that the file is whole, and that no cell holds the separator outside quotes."
            )
        elif stray := [column for column in unnamed if cells[column].strip()]:
            raise InputError(
                f"{path}, line {line}: column {stray[0] + 1} has a value and no name. "
                "Name it in the header, or remove it."
            )
        else:
            yield line, list(select(cells))
