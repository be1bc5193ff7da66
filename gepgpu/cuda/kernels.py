"""The CUDA implementation of ``gepgpu.engine.kernels.Kernels``, which documents each method."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cpu_fallback import contract as c
from cpu_fallback.contract import (
    Adjustment,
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
    Shortlist,
    Splits,
    Subsets,
    Tally,
    Timeline,
)
from gepgpu.cuda.device import Device, DeviceArray
from gepgpu.cuda.labellings import labelled_maxima
from gepgpu.cuda.leaders import leading
from gepgpu.cuda.program import BLOCK_THREADS, DOTTED_TOGETHER, PRODUCT_X, PRODUCT_Y

MAX_THREADS = 2**30  # a launch, for kernels whose threads loop over the work
SCRATCH_BYTES = 2**28  # for what a thread cannot hold in registers
FIRST_CAPACITY = 2**20  # hits; a block with more is run again


class Rows(NamedTuple):
    """A matrix on the device, as (samples, rows)."""

    values: DeviceArray
    rows: int
    samples: int


class UnitRows(NamedTuple):
    """The same, with float32 unit vectors padded to whole tiles."""

    exact: Rows
    unit: DeviceArray
    padded: int


class CudaKernels:
    name = "gpu"
    max_threads = 4  # on one stream: they only let the host's share overlap the device's
    block_work = 2 * 10**11

    def __init__(self) -> None:
        self.device = Device()
        self.block_bytes = min(2**30, self.device.free_bytes() // (4 * self.max_threads))

    def free_bytes(self) -> int:
        return self.device.free_bytes()

    def upload(self, values: Floats, adjustment: Adjustment | None = None) -> Rows:
        return self._gather(self.device.put(values), None, len(values), adjustment)

    def reserve(self, rows: int, samples: int) -> DeviceArray:
        return self.device.empty((rows, samples))

    def fill(self, shelf: DeviceArray, start: int, values: Floats) -> None:
        self.device.set(shelf[start : start + len(values)], values)

    def gather(
        self, shelf: DeviceArray, which: Counts, adjustment: Adjustment | None = None
    ) -> Rows:
        return self._gather(shelf, self.device.put(which), len(which), adjustment)

    def for_product(self, rows: Rows) -> UnitRows:
        padded = -(-rows.rows // PRODUCT_Y) * PRODUCT_Y
        unit = self.device.zeros((rows.samples, padded), np.float32)
        self.device.launch("single_unit_rows", rows.rows, *rows, padded, unit)
        return UnitRows(rows, unit, padded)

    def cox_fit(self, rows: Rows, risk_sets: RiskSets | Designs) -> Floats:
        order = None if isinstance(risk_sets, Designs) else self.device.put(risk_sets.order)
        return self.device.get(self._fit(rows, order, risk_sets, 0.0))

    def cox_maxima(
        self, rows: Rows, risk_sets: RiskSets | Designs, permutations: Indices, field: int
    ) -> Floats:
        if isinstance(risk_sets, Designs):
            orders = permutations[:, risk_sets.orders[0]]
            step = max(self.block_bytes // (8 * c.N_FIELDS * rows.rows), 1)
            maxima = self.device.zeros(len(orders))
            for at in range(0, len(orders), step):
                fits = self._adjusted(rows, risk_sets, some := orders[at : at + step], 0.0)
                arguments = fits, rows.rows, len(some), field, maxima[at:], None
                self.device.launch("reduce_fits", rows.rows * len(some), *arguments)
            return self.device.get(maxima)
        device, (order, bounds, efron) = self.device, risk_sets
        centres, spreads = self._summarise(rows, device.put(order))
        maxima = device.zeros(len(permutations))
        device.launch(
            "cox_maxima", -(-rows.rows // BLOCK_THREADS) * BLOCK_THREADS * len(permutations),
            rows.values, rows.rows, device.put(order[permutations]), *permutations.shape,
            device.put(bounds), len(bounds), efron, centres, spreads, field, maxima,
        )  # fmt: skip
        return device.get(maxima)

    def cox_fit_sums(self, pool: Pool, members: Indices, weights: Floats) -> Floats:
        return self.device.get(self._fit_sums(pool, self.device.put(members), weights))

    def cox_tally(
        self, pools: Sequence[Pool], sets: Indices | Combinations, weights: Floats, contest: Contest
    ) -> Tally:
        device = self.device
        members = self._unrank(sets) if isinstance(sets, Combinations) else device.put(sets)
        models = members.shape[0]
        losses = device.zeros(models, np.int32)
        all_fits, tallies = [], []
        for pool, bar in zip(pools, contest.bars, strict=True):
            fits = self._fit_sums(pool, members, weights)
            counts = device.zeros(c.RIVAL_BINS + 3, np.int64)
            device.launch("tally", models, fits, models, bar, contest.bin_width, losses, counts)
            all_fits.append(fits)
            tallies.append(device.get(counts))
        first, table = all_fits[0], np.stack(tallies)
        survivors = device.zeros(c.RIVAL_BINS, np.int64)
        device.launch(
            "tally_survivors", models, first, models, contest.bin_width, losses, survivors
        )
        return Tally(
            table[:, : c.RIVAL_BINS],
            table[:, c.RIVAL_BINS],
            table[:, c.RIVAL_BINS + 1],
            table[:, c.RIVAL_BINS + 2],
            self._shortlist(first, table[0, : c.RIVAL_BINS], losses, len(pools), contest),
            self._shortlist(first, device.get(survivors), losses, 0, contest),
        )

    def cox_leaders(self, rows: Rows, subsets: Subsets | Designs, keep: int) -> Leading:
        device, count = self.device, len(subsets.orders)
        statistics = device.empty((count, rows.rows))
        if isinstance(subsets, Designs):
            fits = self._adjusted(rows, subsets, subsets.orders, 0.0)
            device.launch(
                "reduce_fits", rows.rows * count, fits, rows.rows, count, c.LR, None, statistics
            )
            return leading(device, statistics, keep)
        (orders, bounds, sizes, efron), (centres, spreads) = subsets, self._summarise(rows, None)
        device.launch(
            "cox_subsets", -(-rows.rows // BLOCK_THREADS) * BLOCK_THREADS * len(orders),
            rows.values, rows.rows, device.put(orders), *orders.shape,
            device.put(bounds), bounds.shape[1], device.put(sizes), efron, centres, spreads,
            statistics,
        )  # fmt: skip
        return leading(device, statistics, keep)

    def product_leaders(self, rows: Rows, vectors: Floats, keep: int) -> Leading:
        device, count = self.device, len(vectors)
        statistics = device.empty((count, rows.rows))
        threads = rows.rows * -(-count // DOTTED_TOGETHER)
        device.launch("dot_rows", threads, *rows, device.put(vectors), count, statistics)
        return leading(device, statistics, keep)

    def running_logrank(
        self, timeline: Timeline, orders: Indices, cuts: Indices, curves: bool
    ) -> Splits:
        device, (jobs, samples), (last, event, times) = self.device, orders.shape, timeline
        threads, scratch = self._scratch(jobs, 5 * (times + 1))
        best, places = device.empty(jobs), device.empty(jobs, np.int32)
        whole = device.put(np.full(orders.shape, np.nan)) if curves else None
        device.launch(
            "running_logrank", threads,
            device.put(orders), jobs, samples, device.put(cuts), samples * (len(cuts) > 1),
            device.put(last), device.put(event), times, scratch, best, places, whole,
        )  # fmt: skip
        fetched = np.empty((0, samples)) if whole is None else device.get(whole)
        return Splits(device.get(best), device.get(places), fetched)

    def labelled_maxima(
        self, rows: Rows, labellings: Indices, bars: Floats, maxima: Floats
    ) -> tuple[Floats, Counts]:
        return labelled_maxima(self.device, rows.values, labellings, bars, maxima)

    def paired_r(self, x: Rows, y: Rows, ranked: bool) -> tuple[Floats, Indices]:
        device = self.device
        threads, scratch = self._scratch(x.rows, 2 * x.samples * ranked)
        r, n = device.empty(x.rows), device.empty(x.rows, np.int32)
        device.launch("paired_r", threads, x.values, *y, scratch, r, n)
        return device.get(r), device.get(n)

    def paired_counts(
        self, x: Rows, y: Rows, ranked: bool, permutations: Indices, thresholds: Floats
    ) -> Counts:
        device = self.device
        x_unit, y_unit = device.empty(x.values.shape), device.empty(y.values.shape)
        device.launch("unit_rows", x.rows, *x, x_unit)
        device.launch("unit_rows", y.rows, *y, y_unit)
        threads, scratch = self._scratch(x.rows * len(permutations), 2 * x.samples * ranked)
        counts = device.zeros(len(thresholds), np.int64)
        device.launch(
            "paired_counts", threads,
            x.values, y.values, x_unit, y_unit, x.rows, x.samples,
            device.put(permutations), len(permutations), device.put(thresholds), len(thresholds),
            scratch, counts,
        )  # fmt: skip
        return device.get(counts)

    def product_hits(self, x: UnitRows, y: UnitRows, screen: Screen) -> Hits:
        device, identity = self.device, np.arange(x.exact.samples, dtype=np.int32)
        capacity = min(FIRST_CAPACITY, self.block_bytes // 20, x.exact.rows * y.exact.rows)
        while True:
            counts = device.zeros(1, np.int64)
            hits = [device.empty(capacity, kind) for kind in (np.int32, np.int32, float, np.int32)]
            self._product(x, y, screen, identity, None, counts, capacity, hits)
            found = int(device.get(counts)[0])
            if found <= capacity:
                return Hits(*(device.get(column[:found]) for column in hits))
            capacity = found

    def product_counts(
        self, x: UnitRows, y: UnitRows, screen: Screen, permutations: Indices, copies: Indices
    ) -> Counts:
        counts = self.device.zeros(len(screen.thresholds), np.int64)
        device_copies = self.device.put(copies)
        for permutation in permutations:
            self._product(x, y, screen, permutation, device_copies, counts, 0, [None] * 4)
        return self.device.get(counts)

    def _gather(
        self,
        values: DeviceArray,
        which: DeviceArray | None,
        rows: int,
        adjustment: Adjustment | None,
    ) -> Rows:
        device, samples = self.device, values.shape[1]
        out = device.empty((samples, rows))
        adjusted = [None] * 3 if adjustment is None else [device.put(part) for part in adjustment]
        threads = rows * -(-samples // 4)
        device.launch("gather", threads, values, which, rows, samples, *adjusted, out)
        return Rows(out, rows, samples)

    def _summarise(self, rows: Rows, order: DeviceArray | None) -> tuple[DeviceArray, DeviceArray]:
        centres, spreads = self.device.empty(rows.rows), self.device.empty(rows.rows)
        self.device.launch(
            "cox_summarise",
            rows.rows,
            rows.values,
            rows.rows,
            order,
            rows.samples,
            centres,
            spreads,
        )
        return centres, spreads

    def _fit(
        self, rows: Rows, order: DeviceArray | None, risk_sets: RiskSets | Designs, noise: float
    ) -> DeviceArray:
        if isinstance(risk_sets, Designs):
            return self._adjusted(rows, risk_sets, risk_sets.orders, noise)
        fits = self.device.empty((c.N_FIELDS, rows.rows))
        self.device.launch(
            "cox_fit", rows.rows,
            rows.values, rows.rows, order, len(risk_sets.order),
            self.device.put(risk_sets.bounds), len(risk_sets.bounds), risk_sets.efron, noise, fits,
        )  # fmt: skip
        return fits

    def _adjusted(
        self, rows: Rows, designs: Designs, columns: Indices, noise: float
    ) -> DeviceArray:
        """(N_FIELDS, each row of ``columns`` x rows). One design may serve them all."""
        device, (_, covariates, bounds, sizes, starts, efron) = self.device, designs
        jobs, q = rows.rows * len(columns), starts.shape[1] + 1
        threads, scratch = self._scratch(jobs, 3 * q + 3 * (1 + q + q * (q + 1) // 2))
        fits = device.empty((c.N_FIELDS, jobs))
        device.launch(
            "cox_adjusted", threads,
            rows.values, rows.rows, device.put(columns), *columns.shape,
            device.put(covariates), q - 1, device.put(bounds), bounds.shape[1], device.put(sizes),
            device.put(starts), len(starts) == 1, efron, noise, scratch, fits,
        )  # fmt: skip
        return fits

    def _fit_sums(self, pool: Pool, members: DeviceArray, weights: Floats) -> DeviceArray:
        device, models, patients = self.device, members.shape[0], pool.rows.samples
        sums = Rows(device.empty((patients, models)), models, patients)
        device.launch(
            "sum_rows", models,
            *pool.rows, device.put(pool.sides), members, models, device.put(weights), len(weights),
            sums.values,
        )  # fmt: skip
        return self._fit(sums, None, pool.risk_sets, pool.noise)

    def _unrank(self, sets: Combinations) -> DeviceArray:
        first, models, binomials, shuffle = sets
        members = self.device.empty((models, len(binomials)), np.int32)
        self.device.launch(
            "unrank", models,
            first, models, self.device.put(binomials), *binomials.shape, shuffle, members,
        )  # fmt: skip
        return members

    def _shortlist(
        self,
        fits: DeviceArray,
        histogram: Counts,
        losses: DeviceArray,
        max_losses: int,
        contest: Contest,
    ) -> Shortlist:
        """Bring back the bins that hold the best rivals, and one more for ties across its edge."""
        device, models = self.device, fits.shape[1]
        from_bin = np.cumsum(histogram[::-1])[::-1]
        first_bin = max(int(np.count_nonzero(from_bin >= contest.keep)) - 2, 0)
        length = int(from_bin[first_bin])
        rivals, chi2 = device.empty(length, np.int64), device.empty(length)
        device.launch(
            "shortlist", models if length else 0,
            fits, models, contest.bin_width, first_bin, losses, max_losses,
            device.zeros(1, np.int64), rivals, chi2,
        )  # fmt: skip
        return Shortlist(device.get(rivals), device.get(chi2))

    def _scratch(self, jobs: int, doubles: int) -> tuple[int, DeviceArray | None]:
        """How many threads to launch, and room for this many doubles for each."""
        if not doubles:
            return min(jobs, MAX_THREADS), None
        room = min(SCRATCH_BYTES, self.block_bytes) // (8 * doubles * BLOCK_THREADS)
        blocks = max(min(-(-jobs // BLOCK_THREADS), room), 1)
        return blocks * BLOCK_THREADS, self.device.empty((doubles, blocks * BLOCK_THREADS))

    def _product(
        self,
        x: UnitRows,
        y: UnitRows,
        screen: Screen,
        order: Indices,
        copies: DeviceArray | None,
        counts: DeviceArray,
        capacity: int,
        hits: Sequence[DeviceArray | None],
    ) -> None:
        device, samples = self.device, len(order)
        tiles = -(-x.exact.rows // PRODUCT_X) * (y.padded // PRODUCT_Y)
        threads, scratch = self._scratch(tiles * BLOCK_THREADS, 2 * samples * screen.ranked)
        device.launch(
            "product", threads,
            x.exact.values, x.unit, x.exact.rows, x.padded,
            y.exact.values, y.unit, y.exact.rows, y.padded,
            samples, device.put(order), screen.thresholds[0] - c.screen_margin(samples),
            device.put(screen.thresholds), len(screen.thresholds), screen.min_samples,
            copies, scratch, counts, capacity, *hits,
        )  # fmt: skip
