"""Keeps a few extreme log ratios from deciding a result."""

from typing import Any

import numpy as np

from cpu_fallback.contract import Floats
from gepgpu.errors import InputError, examples
from gepgpu.matrix.matrix import Matrix
from gepgpu.matrix.passes import total
from gepgpu.run import Run

LOG_OF_ZERO = -10


def limit_extremes(matrix: Matrix, clip: float | None, run: Run) -> Matrix:
    """Apply ``--clip``. Without it, take the values that stand for the logarithm of 0 as missing.

    Those lie more than a thousandfold below the reference, in a matrix otherwise centred on 0. One
    of them can decide a gene's r, and still can when it is raised to a plausible -3.
    """
    if clip is not None:
        if not clip > 0:
            raise InputError(f"--clip must be above 0, not {clip!r}.")
        return matrix.viewed(clip=clip)
    if matrix.known_extent.low >= LOG_OF_ZERO:
        return matrix
    extreme, central, present = total(run.engine, matrix.view, _count, "Checking copy number")
    if 2 * central < present or not extreme.any():
        return matrix
    run.note(
        f"{extreme.sum():,} copy-number values below {LOG_OF_ZERO}, in "
        f"{examples(matrix.samples[extreme > 0])}, were taken for the logarithm of 0 and left out. "
        "To keep them, give --clip 3 (limited to 3 either way) or --clip inf (as they are)."
    )
    return matrix.viewed(missing_below=LOG_OF_ZERO)


def _count(block: Floats) -> tuple[Any, ...]:
    """The extreme values of each sample; and in all, those near 0 and those present."""
    return (block < LOG_OF_ZERO).sum(axis=0), (np.abs(block) < 1).sum(), (block == block).sum()
