"""Keeps a few extreme log ratios from deciding a result."""

from dataclasses import replace

import numpy as np

from gepgpu.cohort import Account
from gepgpu.errors import InputError, examples
from gepgpu.matrix import Matrix

LOG_OF_ZERO = -10


def limit_extremes(matrix: Matrix, clip: float | None, account: Account) -> Matrix:
    """Apply ``--clip``. Without it, take the values that stand for the logarithm of 0 as missing.

    Those lie more than a thousandfold below the reference, in a matrix otherwise centred on 0. One
    of them can decide a gene's r, and still can when it is raised to a plausible -3.
    """
    if clip is not None:
        if not clip > 0:
            raise InputError(f"--clip must be above 0, not {clip!r}.")
        return replace(matrix, clip=clip)
    if matrix.extent.low >= LOG_OF_ZERO:
        return matrix
    extreme, central, present = np.zeros(len(matrix.samples), np.int64), 0, 0
    for block in map(matrix.rows, matrix.blocks()):
        extreme += (block < LOG_OF_ZERO).sum(axis=0)
        central += int((np.abs(block) < 1).sum())
        present += int((block == block).sum())
    if 2 * central < present or not extreme.any():
        return matrix
    account.notes.append(
        f"{extreme.sum():,} copy-number values below {LOG_OF_ZERO}, in "
        f"{examples(matrix.samples[extreme > 0])}, were taken for the logarithm of 0 and left out. "
        "To keep them, give --clip 3 (limited to 3 either way) or --clip inf (as they are)."
    )
    return replace(matrix, missing_below=LOG_OF_ZERO)
