"""Lists of features: one a line, with an optional weight."""

from gepgpu.errors import InputError
from gepgpu.io.delimited import Row, is_number, open_rows
from gepgpu.io.numbers import NumberReader
from gepgpu.io.source import File
from gepgpu.io.table import simplified

FEATURE = {"feature", "gene", "genes", "probe", "probeset", "id", "geneid", "probeid", "symbol"}
WEIGHT = {"weight", "weights", "coef", "coefficient", "beta", "direction", "sign"}
DIRECTIONS = {"up": "1", "+": "1", "down": "-1", "-": "-1"}


def read_feature_list(path: File) -> tuple[list[str], list[float] | None]:
    """The features, and their weights if they have any. A header is optional."""
    with open_rows(path) as (lines, separator):
        rows = [(line, [cell.strip() for cell in cells]) for line, cells in lines]
    rows = [(line, cells) for line, cells in rows if not cells[0].startswith("#")]
    if not rows:
        raise InputError(f"{path} lists no features. Write one a line.")
    feature, weight, rows = _columns(rows)
    if weight is None and separator == " ":  # the spaces are part of the ids
        return [" ".join(cells).strip() for _, cells in rows], None
    if weight is None and len(rows) == 1:  # all on one line
        return [cell for cell in rows[0][1] if cell], None
    for line, cells in rows:
        if len(cells) <= max(feature, weight or 0) or not cells[feature]:
            raise InputError(f"{path}, line {line}: a feature or its weight is missing. Add it.")
    features = [cells[feature] for _, cells in rows]
    if weight is None:
        return features, None
    text = [DIRECTIONS.get(cells[weight].lower(), cells[weight]) for _, cells in rows]
    weights = NumberReader(separator).read(text, lambda row: f"{path}, line {rows[row][0]}")
    return features, weights.tolist()


def _columns(rows: list[Row]) -> tuple[int, int | None, list[Row]]:
    """The columns of the features and of the weights, and the rows below any header."""
    for position, (_, cells) in enumerate(rows[:10]):
        names = [simplified(cell) for cell in cells]
        features = [i for i, name in enumerate(names) if name in FEATURE]
        weights = [i for i, name in enumerate(names) if name in WEIGHT]
        if features or any(weights):
            first = features[0] if features else next((i for i, n in enumerate(names) if n), 0)
            first = 0 if weights == [first] else first
            body = rows[position + 1 :]
            return first, weights[0] if weights else _weights_after(first, body), body
    return 0, _weights_after(0, rows), rows


def _weights_after(feature: int, rows: list[Row]) -> int | None:
    """The next column, if it is the last and holds weights."""
    rest = [[cell for cell in cells[feature + 1 :] if cell] for _, cells in rows]
    weighted = any(len(r) == 1 and (is_number(r[0]) or r[0].lower() in DIRECTIONS) for r in rest)
    return feature + 1 if weighted else None
