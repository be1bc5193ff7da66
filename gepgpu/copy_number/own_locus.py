"""Each gene against its own locus, as observed and with the samples permuted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cpu_fallback.contract import TIE, Counts, Floats, Indices
from gepgpu.copy_number.correlation import Method, fdr_table, reaching
from gepgpu.engine.engine import Cost, Engine
from gepgpu.engine.kernels import Kernels
from gepgpu.engine.permutations import Permutations
from gepgpu.matrix import Matrix


@dataclass(frozen=True)
class Pairs:
    """Rows ``genes`` of the expression matrix, each with the matching one of rows ``loci``."""

    expression: Matrix
    copy_number: Matrix
    genes: Counts
    loci: Counts
    method: Method

    def upload(self, kernels: Kernels, block: range) -> tuple[Any, Any, bool]:
        part = slice(block.start, block.stop)
        x = kernels.upload(self.method.rows(self.expression, self.genes[part]))
        y = kernels.upload(self.method.rows(self.copy_number, self.loci[part]))
        return x, y, self.method.ranked

    def cost(self, permutations: int) -> Cost:
        samples = len(self.expression.samples)
        return Cost(memory=48 * samples, work=samples * (1 + permutations) / 4)

    def __call__(self, kernels: Kernels, block: range) -> tuple[Floats, Indices]:
        return kernels.paired_r(*self.upload(kernels, block))


@dataclass(frozen=True)
class CountPermuted:
    pairs: Pairs
    permutations: Permutations
    thresholds: Floats

    def __call__(self, kernels: Kernels, block: range) -> Counts:
        rows, counts = self.pairs.upload(kernels, block), np.zeros(len(self.thresholds), np.int64)
        for chunk in self.permutations.chunks():
            counts += kernels.paired_counts(*rows, chunk, self.thresholds)
        return counts


def observed_r(engine: Engine, pairs: Pairs) -> tuple[Floats, Indices]:
    """r, and the number of complete samples."""
    blocks = [(np.empty(0), np.empty(0, np.int32))]
    blocks += engine.map(pairs, range(len(pairs.genes)), pairs.cost(0), "Correlating genes")
    r, n = map(np.concatenate, zip(*blocks, strict=True))
    return r, n


def fdr_curve(
    engine: Engine, pairs: Pairs, r: Floats, cutoffs: Floats, permutations: Permutations
) -> pd.DataFrame:
    """The FDR at each of the ascending cutoffs. An r tied with a cutoff reaches it."""
    thresholds, counts = cutoffs - TIE, np.zeros(len(cutoffs), np.int64)
    if permutations.count:
        task, cost = CountPermuted(pairs, permutations, thresholds), pairs.cost(permutations.count)
        for block_counts in engine.map(task, range(len(r)), cost, "Permuting genes"):
            counts += block_counts
    observed = len(r) - np.searchsorted(np.sort(r), thresholds)
    return fdr_table(cutoffs, observed, reaching(counts), permutations.count)
