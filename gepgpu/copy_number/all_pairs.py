"""Every gene against every locus. Hits stream to Parquet, and identical loci are computed once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xxhash

from cpu_fallback.contract import TIE, Counts, Floats, Hits, Indices, Screen
from gepgpu.copy_number.correlation import Method, correlation_p, fdr_table, reaching
from gepgpu.copy_number.pairing import Pairing
from gepgpu.engine.engine import Cost, Shared
from gepgpu.engine.kernels import Kernels
from gepgpu.engine.permutations import Permutations
from gepgpu.genome.positions import GenomeAxis
from gepgpu.io.pairs import open_pairs
from gepgpu.matrix import Matrix
from gepgpu.report.correlate import PairMap
from gepgpu.result import Spooled
from gepgpu.run import Run, refuse_if_too_large

MAX_HITS = 2 * 10**9
MAX_PAIRS = 10**15  # distinct pairs x (1 + permutations)
PILOT_GENES = 128  # to estimate the output
ROW_GROUP = 2**19


@dataclass(frozen=True)
class DistinctLoci:
    """Loci grouped by their values: group g is ``members[starts[g] : starts[g] + copies[g]]``."""

    members: Counts
    starts: Counts
    copies: Indices

    @classmethod
    def of(cls, matrix: Matrix) -> "DistinctLoci":
        digests = [
            xxhash.xxh3_128_digest(row)
            for block in matrix.blocks()
            for row in matrix.rows(block) + 0.0  # -0 becomes 0
        ]
        groups, _ = pd.factorize(np.array(digests, object))
        copies = np.bincount(groups)
        return cls(
            np.argsort(groups, kind="stable"), np.cumsum(copies) - copies, copies.astype(np.int32)
        )

    def expand(self, groups: Indices) -> tuple[Counts, Counts]:
        """For each locus in each of these groups: the place in ``groups``, and the locus."""
        copies = self.copies[groups]
        source = np.repeat(np.arange(len(groups)), copies)
        within = np.arange(len(source)) - (np.cumsum(copies) - copies)[source]
        return source, self.members[self.starts[groups][source] + within]


@dataclass(frozen=True)
class Product:
    """A block of genes against all distinct loci: its hits, their p, and the permuted counts."""

    expression: Matrix
    loci: Shared[Any]
    copies: Indices
    method: Method
    screen: Screen
    permutations: Permutations

    def __call__(self, kernels: Kernels, block: range) -> tuple[Hits, Floats, Counts]:
        x, y = self._upload(kernels, block)
        counts = np.zeros(len(self.screen.thresholds), np.int64)
        for chunk in self.permutations.chunks():
            counts += kernels.product_counts(x, y, self.screen, chunk, self.copies)
        genes, loci, r, n = kernels.product_hits(x, y, self.screen)
        order = np.argsort(genes.astype(np.int64) * len(self.copies) + loci)
        hits = Hits(genes[order] + block.start, loci[order], r[order], n[order])
        return hits, correlation_p(hits.r, hits.n), counts

    def pilot(self, kernels: Kernels) -> float:
        """The hits a gene, from an even sample of the genes."""
        total, samples = len(self.expression.features), len(self.expression.samples)
        genes = np.linspace(0, total - 1, min(total, PILOT_GENES)).astype(np.int64)
        identity = np.arange(samples, dtype=np.int32)[None]
        x, y = self._upload(kernels, genes)
        return float(
            kernels.product_counts(x, y, self.screen, identity, self.copies).sum() / len(genes)
        )

    def _upload(self, kernels: Kernels, genes: range | Counts) -> tuple[Any, Any]:
        x = kernels.upload_for_product(self.method.rows(self.expression, genes))
        return x, self.loci.on(kernels)


@dataclass(frozen=True)
class AllPairs:
    headline: dict[str, Any]
    curve: pd.DataFrame
    spooled: Spooled
    map: PairMap


def correlate_all(
    pairing: Pairing,
    method: Method,
    min_r: float,
    permutations: Permutations,
    axis: GenomeAxis | None,
    run: Run,
) -> AllPairs:
    genes, samples = len(pairing.expression.features), len(pairing.expression.samples)
    distinct = DistinctLoci.of(pairing.copy_number)
    products = len(distinct.copies) * (1 + permutations.count)
    refuse_if_too_large(genes * products, MAX_PAIRS, "correlations", "Lower --pair-permutations.")
    cutoffs = np.unique([min_r, *(step / 100 for step in range(101) if step / 100 > min_r)])
    screen = Screen(method.ranked, method.min_samples, cutoffs - TIE)
    loci = Shared(partial(_upload_loci, pairing.copy_number, distinct, method))
    task = Product(pairing.expression, loci, distinct.copies, method, screen, permutations)

    hits_a_gene = run.engine.run(task.pilot)
    refuse_if_too_large(genes * hits_a_gene, MAX_HITS, "hits", "Raise --min-r.")
    distinct_hits = hits_a_gene * len(distinct.copies) / len(distinct.members)
    cost = Cost(memory=32 * samples + 100 * distinct_hits, work=products * samples / 200)

    observed, permuted = np.zeros((2, len(cutoffs)), np.int64)
    pair_map = _empty_map(pairing, axis)
    ids = pairing.expression.features, pairing.copy_number.features
    spooled = Spooled(run.out)
    try:
        with open_pairs(spooled.path, *ids, genes * hits_a_gene) as write:
            for hits, p, counts in run.engine.map(
                task, range(genes), cost, "Correlating all pairs"
            ):
                permuted += counts
                screen.count_hits(hits, distinct.copies, observed)
                for source, locus in _expanded(hits, distinct):
                    write(hits.x[source], locus, hits.r[source], p[source], hits.n[source])
                    pair_map.add(hits.x[source], locus, hits.r[source])
    except BaseException:
        spooled.discard()
        raise
    curve = fdr_table(cutoffs, reaching(observed), reaching(permuted), permutations.count)
    headline = {
        "n_pairs": genes * len(distinct.members),
        "n_loci": len(distinct.members),
        "n_distinct_loci": len(distinct.copies),
        "n_hits": curve.observed.iloc[0],
        "pairs_fdr": curve.fdr.iloc[0],
        "pair_permutations": permutations.count,
    }
    return AllPairs(headline, curve, spooled, pair_map)


def _upload_loci(matrix: Matrix, distinct: DistinctLoci, method: Method, kernels: Kernels) -> Any:
    return kernels.upload_for_product(method.rows(matrix, distinct.members[distinct.starts]))


def _expanded(hits: Hits, distinct: DistinctLoci) -> Iterator[tuple[Counts, Counts]]:
    """Each hit's place and each of its loci, about a row group at a time."""
    ends = np.cumsum(distinct.copies[hits.y])
    start = 0
    while start < len(ends):
        stop = int(np.searchsorted(ends, ends[start] + ROW_GROUP))
        source, locus = distinct.expand(hits.y[start:stop])
        yield start + source, locus
        start = stop


def _empty_map(pairing: Pairing, axis: GenomeAxis | None) -> PairMap:
    sides = [axis.place(pairing.genes), axis.place(pairing.loci)] if axis else []
    if not sides or any(np.isnan(side).all() for side in sides):
        axis = None
        sides = [(np.arange(len(side)) + 0.5) / len(side) for side in (pairing.genes, pairing.loci)]
    return PairMap(sides[0], sides[1], axis)
