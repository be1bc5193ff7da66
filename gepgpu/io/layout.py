"""How the first lines of a text table are laid out: its separator, and its header."""

import re
from collections import Counter

SEPARATORS = "\t;,|"  # in order of preference; runs of spaces are the last resort
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def separator_of(lines: list[str]) -> str:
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


def filled(cells: list[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return next((i + 1 for i in reversed(range(len(cells))) if cells[i].strip()), 0)


def header_position(head: list[list[str]]) -> int | None:
    """The first row that is not a title or a comment, if there is a row below it."""
    counts = [sum(bool(cell.strip()) for cell in cells) for cells in head]
    numeric = [any(map(is_number, cells[1:])) for cells in head]
    for i in range(len(head) - 1):
        cells, below = head[i], head[i + 1]
        if cells[0].startswith("#"):
            if filled(cells) == len(below) > 1 and numeric[i + 1] and below[0][:1] != "#":
                return i
            continue
        lone_sample = filled(cells) == filled(below) == 2 and not cells[0].strip()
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
    short_by, later = filled(head[names]) - filled(head[row]), numeric[names + 1 :]
    wordy = not numeric[names] and not {"", "NA"} & set(head[names][1 : filled(head[names])])
    if short_by > 1 and 2 * sum(filled(cells) > filled(head[row]) for cells in head) > len(head):
        return True
    return short_by > 0 and wordy and 2 * sum(later) > len(later)
