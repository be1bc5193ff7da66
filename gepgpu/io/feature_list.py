"""Lists of features: one a line with an optional weight, or a set of a GMT file."""

import re

import numpy as np

from gepgpu.errors import InputError
from gepgpu.io.delimited import Row, open_rows
from gepgpu.io.layout import is_number
from gepgpu.io.names import names_ids, simplified
from gepgpu.io.numbers import NumberReader
from gepgpu.io.source import File, chosen_part, suffixes

WEIGHT = {"weight", "weights", "coef", "coefficient", "beta", "loghr", "direction", "sign"}
R_VECTOR = "x"  # the header that R gives a vector, whether of features or of weights
_UP, _DOWN = re.compile(r"(?i)\+|up(.?regulated)?"), re.compile(r"(?i)-|down(.?regulated)?")


def read_feature_list(path: File) -> tuple[list[str], list[float] | None]:
    """The features, and their weights if they have any. A header is optional."""
    with open_rows(path) as (lines, separator):
        rows = [(line, [cell.strip() for cell in cells]) for line, cells in lines]
    rows = [(line, cells) for line, cells in rows if not cells[0].startswith("#")]
    if ".gmt" in suffixes(path):
        sets = {cells[0]: cells[2:] for _, cells in rows}
        return list(filter(None, sets[chosen_part(path, list(sets), "set", list(sets))])), None
    feature, weight, rows, headed = _columns(rows, path)
    if not rows:
        raise InputError(f"{path} lists no features. Write one a line.")
    if weight is None and not headed and len(rows) == 1:  # all on one line
        return [cell for cell in rows[0][1] if cell], None
    if weight is None and not headed and separator == " ":  # the spaces are part of the ids
        return [" ".join(cells).strip() for _, cells in rows], None
    for line, cells in rows:
        if len(cells) <= max(feature, weight or 0) or not cells[feature]:
            raise InputError(f"{path}, line {line}: a feature or its weight is missing. Add it.")
    features = [cells[feature] for _, cells in rows]
    if weight is None:
        return features, None
    text = [cells[weight] for _, cells in rows]
    if all(map(_is_direction, text)):  # the weights of mean(up) - mean(down)
        up = np.array([_UP.fullmatch(cell) is not None for cell in text])
        return features, (np.where(up, 1, -1) / np.where(up, up.sum(), (~up).sum())).tolist()
    weights = NumberReader(separator).read(text, lambda row: f"{path}, line {rows[row][0]}")
    return features, weights.tolist()


def _is_direction(cell: str) -> bool:
    return bool(_UP.fullmatch(cell) or _DOWN.fullmatch(cell))


def _columns(rows: list[Row], path: File) -> tuple[int, int | None, list[Row], bool]:
    """The columns of the features and of the weights, the rows of data, and if they have a header.

    Under a header, only a column named for weights holds them.
    """
    for position, (_, names) in enumerate(rows[:10]):
        body = rows[position + 1 :]
        if [name for name in names if name] == [R_VECTOR] and body:
            last = len(body[0][1]) - 1
            return (0, last, body, True) if last in _weight_like(body) else (last, None, body, True)
        ids = [i for i, name in enumerate(names) if names_ids(name)]
        weights = [i for i, name in enumerate(names) if i and simplified(name) in WEIGHT]
        if ids and simplified(names[0]) in WEIGHT:
            weights = [0]
        if ids or weights:
            shift = bool(body) and len(body[0][1]) == len(names) + 1  # R's row names
            feature = ids[0] + shift if ids else 0
            return feature, weights[0] + shift if weights else None, body, True
    found = _weight_like(rows)
    if len(found) > 1:
        raise InputError(
            f"{path} has several columns of numbers. Add a header that names the columns "
            "feature and weight."
        )
    return 0, found[0] if found else None, rows, False


def _weight_like(rows: list[Row]) -> list[int]:
    """Columns after the first that hold numbers or directions. Large whole numbers are ids."""
    found = []
    for column in range(1, max((len(cells) for _, cells in rows), default=0)):
        cells = [cells[column] for _, cells in rows if column < len(cells)]
        numbers = [cell for cell in cells if is_number(cell)]
        ids = all(map(str.isdigit, numbers)) and any(len(cell) > 3 for cell in numbers)
        if (numbers and not ids) or any(map(_is_direction, set(cells) - {"-"})):
            found.append(column)
    return found
