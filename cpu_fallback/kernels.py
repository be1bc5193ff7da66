"""The CPU implementation of ``gepgpu.engine.kernels.Kernels``, which documents each method.

Every call runs on the calling thread and releases the GIL; the engine supplies the threads.
"""

from collections.abc import Sequence

import numpy as np

from cpu_fallback import contract as c
from cpu_fallback import cox, leaders, logrank, paired, product, rivals
from cpu_fallback.contract import (
    Combinations,
    Contest,
    Counts,
    Designs,
    Floats,
    Hits,
    Indices,
    Leading,
    Pool,
    RiskSets,
    Screen,
    Splits,
    Subsets,
    Tally,
    Timeline,
)
from cpu_fallback.cox_adjusted import cox_adjusted
from cpu_fallback.labellings import labelled_maxima
from cpu_fallback.product import UnitRows
from cpu_fallback.rows import HostRows


class CpuKernels(HostRows):
    name = "cpu"
    max_threads = 1024
    block_bytes = 16 * 2**20
    block_work = 2 * 10**8

    def free_bytes(self) -> None:
        return None

    def for_product(self, rows: Floats) -> UnitRows:
        return UnitRows.of(rows)

    def cox_fit(self, rows: Floats, risk_sets: RiskSets | Designs) -> Floats:
        if isinstance(risk_sets, Designs):
            return _adjusted(rows, risk_sets, 0, risk_sets.orders[0])
        fits = np.empty((c.N_FIELDS, len(rows)))
        cox.cox_fit(rows, *risk_sets, fits)
        return fits

    def cox_maxima(
        self, rows: Floats, risk_sets: RiskSets | Designs, permutations: Indices, field: int
    ) -> Floats:
        if isinstance(risk_sets, Designs):
            orders = permutations[:, risk_sets.orders[0]]
            return np.array(
                [np.fmax.reduce(_adjusted(rows, risk_sets, 0, o)[field], initial=0) for o in orders]
            )
        maxima = np.zeros(len(permutations))
        cox.cox_maxima(rows, *risk_sets, permutations, field, maxima)
        return maxima

    def cox_fit_sums(self, pool: Pool, members: Indices, weights: Floats) -> Floats:
        if isinstance(designs := pool.risk_sets, Designs):
            sums = np.empty((len(members), pool.rows.shape[1]))
            cox.sum_sets(pool.rows, pool.sides, members, weights, sums)
            return _adjusted(self.upload(sums), designs, 0, designs.orders[0], pool.noise)
        fits = np.empty((c.N_FIELDS, len(members)))
        _, bounds, efron = designs
        cox.cox_fit_sums(pool.rows, pool.sides, members, weights, bounds, efron, pool.noise, fits)
        return fits

    def cox_tally(
        self, pools: Sequence[Pool], sets: Indices | Combinations, weights: Floats, contest: Contest
    ) -> Tally:
        if isinstance(sets, Combinations):
            members = np.empty((sets.length, len(weights)), np.int32)
            rivals.unrank(sets.first, sets.binomials, sets.shuffle, members)
        else:
            members = sets
        chi2 = np.stack([self.cox_fit_sums(pool, members, weights)[c.LR] for pool in pools])
        return rivals.tally(chi2, contest)

    def cox_leaders(self, rows: Floats, subsets: Subsets | Designs, keep: int) -> Leading:
        statistics = np.empty((len(subsets.orders), len(rows)))
        if isinstance(subsets, Designs):
            for s, out in enumerate(statistics):
                fits = _adjusted(rows, subsets, s, subsets.orders[s])
                out[:] = np.where(fits[c.LR] > 0, np.copysign(fits[c.LR], fits[c.COEF]), 0)
        else:
            cox.cox_subsets(rows, *subsets, statistics)
        return leaders.leading(statistics, keep)

    def product_leaders(self, rows: Floats, vectors: Floats, keep: int) -> Leading:
        return leaders.leading(vectors @ rows.T, keep)

    def running_logrank(
        self, timeline: Timeline, orders: Indices, cuts: Indices, curves: bool
    ) -> Splits:
        jobs, samples = orders.shape
        whole = np.full((jobs * curves, samples), np.nan)
        splits = Splits(np.empty(jobs), np.empty(jobs, np.int32), whole)
        logrank.running_logrank(orders, cuts, *timeline, *splits)
        return splits

    def labelled_maxima(
        self, rows: Floats, labellings: Indices, bars: Floats, maxima: Floats
    ) -> tuple[Floats, Counts]:
        carried, counts = maxima.copy(), np.zeros(len(rows), np.int64)
        labelled_maxima(rows, labellings, bars, carried, counts)
        return carried, counts

    def paired_r(self, x: Floats, y: Floats, ranked: bool) -> tuple[Floats, Indices]:
        r, n = np.empty(len(x)), np.empty(len(x), np.int32)
        paired.paired_r(x, y, ranked, r, n)
        return r, n

    def paired_counts(
        self, x: Floats, y: Floats, ranked: bool, permutations: Indices, thresholds: Floats
    ) -> Counts:
        counts = np.zeros(len(thresholds) + 1, np.int64)
        paired.paired_counts(x, y, ranked, permutations, thresholds, counts)
        return counts[1:]

    def product_hits(self, x: UnitRows, y: UnitRows, screen: Screen) -> Hits:
        index = np.empty(0, np.int32)
        tiles = [Hits(index, index, np.empty(0), index), *product.product_hits(x, y, screen)]
        return Hits(*map(np.concatenate, zip(*tiles, strict=True)))

    def product_counts(
        self, x: UnitRows, y: UnitRows, screen: Screen, permutations: Indices, copies: Indices
    ) -> Counts:
        counts = np.zeros(len(screen.thresholds), np.int64)
        for permutation in permutations:
            for hits in product.product_hits(x.permuted(permutation), y, screen):
                screen.count_hits(hits, copies, counts)
        return counts


def _adjusted(
    rows: Floats, designs: Designs, s: int, columns: Indices, noise: float = 0.0
) -> Floats:
    (patients, times), fits = designs.sizes[s], np.empty((c.N_FIELDS, len(rows)))
    design = designs.covariates[s, :patients], designs.bounds[s, :times], designs.efron
    cox_adjusted(
        rows, np.ascontiguousarray(columns[:patients]), *design, designs.starts[s], noise, fits
    )
    return fits
