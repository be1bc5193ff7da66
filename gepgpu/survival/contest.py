"""Scores rivals block by block, and keeps the running totals."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from cpu_fallback import contract as c
from cpu_fallback.contract import Contest, Counts, Floats, Indices, Pool, Shortlist, Tally
from gepgpu.engine.engine import Cost, Engine, Shared
from gepgpu.engine.kernels import Kernels
from gepgpu.survival.fits import ranking
from gepgpu.survival.outcome import Patients
from gepgpu.survival.rivals import Rivals
from gepgpu.survival.roster import Roster


def shared_pools(roster: Roster, cohorts: list[Patients]) -> list[Shared[Pool]]:
    return [Shared(partial(roster.upload, *numbered)) for numbered in enumerate(cohorts)]


def fit_sums(engine: Engine, roster: Roster, pools: list[Shared[Pool]], members: Indices) -> Floats:
    """(cohorts, N_FIELDS, sets)."""
    weights = roster.weights(members.shape[1])
    return np.stack(
        engine.run(
            lambda kernels: [kernels.cox_fit_sums(p.on(kernels), members, weights) for p in pools]
        )
    )


@dataclass(frozen=True)
class ScoreRivals:
    pools: list[Shared[Pool]]
    rivals: Rivals
    weights: Floats
    contest: Contest

    def __call__(self, kernels: Kernels, block: range) -> tuple[range, Tally]:
        pools = [pool.on(kernels) for pool in self.pools]
        return block, kernels.cox_tally(pools, self.rivals.sets(block), self.weights, self.contest)


@dataclass
class Leaders:
    """The best rivals so far, best first. Of tied ones, the smaller and then the earlier wins."""

    keep: int
    keys: Counts = field(default_factory=lambda: np.empty((0, 2), np.int64))  # size, number
    chi2: Floats = field(default_factory=lambda: np.empty(0))

    def add(self, size: int, first: int, shortlist: Shortlist) -> None:
        new = np.stack([np.full(len(shortlist.rivals), size), first + shortlist.rivals], axis=1)
        keys, chi2 = np.concatenate([self.keys, new]), np.concatenate([self.chi2, shortlist.chi2])
        by_key = np.lexsort(keys.T[::-1])
        best = by_key[ranking(chi2[by_key])[: self.keep]]
        self.keys, self.chi2 = keys[best], chi2[best]


class Standings:
    """Totals over all blocks and sizes. Arrays are indexed [size, cohort]."""

    def __init__(self, sizes: list[int], contest: Contest) -> None:
        self.sizes, self.contest = sizes, contest
        shape = len(sizes), len(contest.bars)
        self.histogram = np.zeros((*shape, c.RIVAL_BINS), np.int64)
        self.better, self.tied, self.cascade = np.zeros((3, *shape), np.int64)
        self.best, self.survivors = Leaders(contest.keep), Leaders(contest.keep)

    def score(
        self,
        engine: Engine,
        pools: list[Shared[Pool]],
        samples: list[int],
        rivals: Rivals,
        weights: Floats,
    ) -> None:
        size, at = rivals.size, self.sizes.index(rivals.size)
        task = ScoreRivals(pools, rivals, weights, self.contest)
        cost = Cost(
            memory=8 * (max(samples) + size + c.N_FIELDS * len(samples)),
            work=sum(samples) * (1 + size / 20),
        )
        for numbers in rivals.numbers():
            for block, tally in engine.map(task, numbers, cost, f"Scoring rivals of size {size}"):
                self.histogram[at] += tally.histogram
                self.better[at] += tally.better
                self.tied[at] += tally.tied
                self.cascade[at] += tally.cascade
                self.best.add(size, block.start, tally.best)
                self.survivors.add(size, block.start, tally.survivors)

    def by_cohort(self) -> dict[str, Any]:
        totals = (array.sum(axis=0) for array in (self.histogram, self.better, self.tied))
        return _ranks(*totals) | {"n_cascade": self.cascade.sum(axis=0)}

    def by_size(self) -> dict[str, Any]:
        """In the first cohort, but for the survivors of them all."""
        first = (array[:, 0] for array in (self.histogram, self.better, self.tied))
        return _ranks(*first) | {"n_survivors": self.cascade[:, -1]}


def _ranks(histogram: Counts, better: Counts, tied: Counts) -> dict[str, Any]:
    tested = histogram.sum(axis=-1)
    p = (1 + better + tied) / (1 + tested)
    return {"n_tested": tested, "n_better": better, "n_tied": tied, "p_empirical": p}
