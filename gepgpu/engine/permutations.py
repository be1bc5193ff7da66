"""Permutations of samples, drawn on the host from the seed."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cpu_fallback.contract import Indices

CHUNK = 256  # part of what a seed means: another value gives other permutations
MAX_PERMUTATIONS = 10**7


@dataclass(frozen=True)
class Permutations:
    """A recipe that each block follows for itself, so that all rows share each permutation."""

    count: int
    samples: int
    seed: int

    def chunks(self) -> Iterator[Indices]:
        """Yield (at most CHUNK, samples) arrays, ``count`` rows in all."""
        identity = np.arange(self.samples, dtype=np.int32)
        for start in range(0, self.count, CHUNK):
            rows = np.tile(identity, (min(CHUNK, self.count - start), 1))
            yield np.random.default_rng([self.seed, start]).permuted(rows, axis=1)
