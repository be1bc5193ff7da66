"""Every row of x against every row of y, a tile at a time. Twin of ``product.cu``.

BLAS screens in float32; whatever comes near the threshold is redone in float64.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpu_fallback.contract import Floats, Hits, Indices, Screen, screen_margin
from cpu_fallback.lanes import kernel
from cpu_fallback.pairwise import pair_r, unit_row

Singles = NDArray[np.float32]

TILE_X, TILE_Y = 384, 512  # the tile of products stays in the second-level cache
STRIDE = 64  # products tested at once, without a branch


class UnitRows(NamedTuple):
    """Rows, and their float32 unit vectors."""

    values: Floats
    unit: Singles


@kernel
def unit_rows(values: Floats, out: Singles) -> None:
    unit = np.empty(values.shape[1])
    for row in range(len(values)):
        unit_row(values[row], 0.0, unit)
        for i in range(len(unit)):
            out[row, i] = unit[i]


@kernel
def settle(
    products: Singles,
    x: Floats,
    y: Floats,
    ranked: bool,
    min_samples: int,
    min_r: float,
    bound: np.float32,
    cells: Indices,
    r: Floats,
    n: Indices,
) -> int:
    """List the cells of a flattened tile whose exact |r| reaches ``min_r``, and count them."""
    scratch = np.empty((3, x.shape[1]))
    found = 0
    for start in range(0, len(products), STRIDE):
        stretch = products[start : start + STRIDE]
        far = True
        for k in range(len(stretch)):
            far &= abs(stretch[k]) < bound
        if far:
            continue
        for k in range(len(stretch)):
            if not abs(stretch[k]) < bound:
                i, j = divmod(start + k, len(y))
                r[found], n[found] = pair_r(x[i], y[j], ranked, scratch)
                cells[found] = start + k
                found += abs(r[found]) >= min_r and n[found] >= min_samples
    return found


def product_hits(x: UnitRows, y: UnitRows, screen: Screen) -> Iterator[Hits]:
    """The hits of each tile that has any."""
    min_r = screen.thresholds[0]
    bound = np.float32(min_r - screen_margin(x.values.shape[1]))
    rule = (screen.ranked, screen.min_samples, min_r, bound)
    size = min(TILE_X, len(x.values)) * min(TILE_Y, len(y.values))
    buffer, r = np.empty(size, np.float32), np.empty(size)
    cells, n = np.empty(size, np.int32), np.empty(size, np.int32)
    for top in range(0, len(x.values), TILE_X):
        genes = slice(top, top + TILE_X)
        for left in range(0, len(y.values), TILE_Y):
            loci = slice(left, left + TILE_Y)
            a, b = x.unit[genes], y.unit[loci]
            products = buffer[: len(a) * len(b)]
            np.matmul(a, b.T, out=products.reshape(len(a), len(b)))
            found = settle(products, x.values[genes], y.values[loci], *rule, cells, r, n)
            if found:
                i, j = np.divmod(cells[:found], len(b))
                yield Hits(i + top, j + left, r[:found].copy(), n[:found].copy())
