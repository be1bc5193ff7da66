"""Genes@Work (Califano et al. 2000): sets of genes that are all alike in one set of patients."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpu_fallback.contract import Counts, Floats
from gepgpu.engine.engine import Engine
from gepgpu.engine.task import Cost
from gepgpu.matrix.view import View
from gepgpu.two_class.windows import FindWindows, Masks, support_of

AT_ONCE = 2**17  # comparisons


class Patterns(NamedTuple):
    """Each one's patients, genes and log10 p; and whether the search ended within its budget."""

    patients: Masks
    genes: list[Counts]
    log_p: Floats
    complete: bool

    def union(self) -> Counts:
        return np.flatnonzero(np.bincount(np.concatenate([np.empty(0, np.int64), *self.genes])))


@dataclass(frozen=True)
class Search:
    delta: float
    share: float
    fewest_genes: int
    max_p: float
    budget: int

    def run(
        self, engine: Engine, view: View, searches: NDArray[np.bool_], tested: int
    ) -> list[Patterns]:
        """For each of (searches, 2, samples): the patients, and their controls."""
        genes, samples = view.shape
        cost = Cost(64 * samples, 20 * samples * len(searches), on_host=True)
        task = FindWindows(view, searches, self.delta, self.share)
        (search, gene), masks = engine.fold(task, range(genes), cost, "Looking for patterns")
        return [
            self.patterns(gene[search == k], masks.T[search == k], int(own.sum()), tested)
            for k, (own, _) in enumerate(searches)
        ]

    def patterns(self, genes: Counts, windows: Masks, patients: int, tested: int) -> Patterns:
        """The maximal ones, from the windows in the order of their genes.

        Their patient sets are among the windows' intersections. Those are taken from the largest
        down, so a budget that runs out loses only the patterns of fewest patients.
        """
        support, left = support_of(self.share, patients), self.budget // max(len(genes), 1)
        found: list[tuple[Masks, Counts]] = []
        waiting, sizes = windows, _size(windows)
        if len(np.unique(genes)) < self.fewest_genes:
            waiting = windows[:0]
        firsts = np.flatnonzero(np.diff(genes, prepend=-1))
        complete = True
        while len(waiting) and complete:
            level = sizes == (size := sizes.max())
            sets, more = _distinct(waiting[level]), [waiting[~level]]
            complete, sets = len(sets) <= left, sets[:left]
            left -= len(sets)
            for some in np.array_split(sets, len(sets) * windows.size // AT_ONCE + 1):
                shared = some[:, None] & windows
                overlap = _size(shared)
                more.append(_distinct(shared[(overlap >= support) & (overlap < size)]))
                found += self._maximal(some, overlap == size, windows, genes[firsts], firsts)
            sizes = _size(waiting := np.concatenate(more))

        masks = np.array([mask for mask, _ in found], np.uint64).reshape(-1, windows.shape[1])
        counts = np.array([len(own) for _, own in found])
        log_p = significance(_size(masks), counts, patients, tested, self.delta)
        kept = np.flatnonzero(log_p <= np.log10(self.max_p))
        kept = kept[np.argsort(log_p[kept].round(6), kind="stable")]
        return Patterns(masks[kept], [found[k][1] for k in kept], log_p[kept], complete)

    def _maximal(
        self, sets: Masks, holds: Any, windows: Masks, genes: Counts, firsts: Counts
    ) -> Iterator[tuple[Masks, Counts]]:
        """Of the sets with enough genes, those that no patient can join without losing one."""
        if not len(sets):
            return
        reach = np.bitwise_or.reduceat(windows * holds[..., None], firsts, axis=1)
        valid = np.asarray(reach.any(axis=2))
        common = np.bitwise_and.reduce(np.where(valid[..., None], reach, ~np.uint64(0)), axis=1)
        for k in np.flatnonzero(
            (valid.sum(axis=1) >= self.fewest_genes) & (common == sets).all(axis=1)
        ):
            yield sets[k], genes[valid[k]]


def _size(masks: Masks) -> Counts:
    return np.asarray(np.bitwise_count(masks).sum(axis=-1, dtype=np.int64))


def _distinct(masks: Masks) -> Masks:
    return np.unique(masks)[:, None] if masks.shape[1] == 1 else np.unique(masks, axis=0)


def expected_log(j: Any, k: Any, patients: int, genes: int, delta: float) -> Floats:
    """The logarithm of how many maximal patterns of j patients and k genes noise has."""
    from scipy.special import gammaln, xlog1py

    def log_comb(n: Any, r: Any) -> Any:
        return gammaln(n + 1) - gammaln(r + 1) - gammaln(n - r + 1)

    log_a = _log_alike(j, delta)
    no_more_patients = xlog1py(patients - j, -(np.minimum((1 + 1 / j) * delta, 0.99) ** k))
    own = log_comb(genes, k) + k * log_a + xlog1py(genes - k, -np.exp(log_a))
    return np.asarray(own + log_comb(patients, j) + no_more_patients)


def _log_alike(j: Any, delta: float) -> Any:
    """The chance that j uniform values span at most delta."""
    return (j - 1) * np.log(delta) + np.log(j - (j - 1) * delta)


def significance(j: Counts, k: Any, patients: int, genes: int, delta: float) -> Floats:
    """log10 p. A pattern with fewer genes than noise would give is rare too, but gets 0."""
    genes = max(genes, k.max(initial=0))
    log_n = expected_log(j, k, patients, genes, delta)
    log_p = np.where(log_n < -30, log_n, np.log(-np.expm1(-np.exp(log_n.clip(-30, 30)))))
    return np.asarray(np.where(k > genes * np.exp(_log_alike(j, delta)), log_p / np.log(10), 0))
