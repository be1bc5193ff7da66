"""Copy number at each gene, from segments."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cpu_fallback.contract import Counts, Floats
from gepgpu.cohort import Account, respelt
from gepgpu.errors import InputError, examples
from gepgpu.genome.positions import coordinates, midpoints, nearest
from gepgpu.io.seg import seg_columns
from gepgpu.io.source import Source
from gepgpu.io.table import Table
from gepgpu.matrix import Matrix, from_frame


@dataclass(frozen=True)
class Segments:
    """A row a segment: sample, chromosome, start, end and value."""

    frame: pd.DataFrame
    source: Source

    @classmethod
    def read(cls, table: Table, build: str | None, known: pd.Index, account: Account) -> "Segments":
        sample, *place, mean = seg_columns(table, account.notes)
        frame = coordinates(table, place, build)
        frame = frame.assign(
            sample=respelt(table.ids(sample), known, table.source, account),
            value=table.numbers(mean),
        )
        return cls(frame[frame.chromosome != ""], table.source)

    @property
    def samples(self) -> pd.Index:
        return pd.Index(self.frame["sample"].unique(), dtype=object)

    def at(
        self, genes: pd.DataFrame, samples: pd.Index, account: Account
    ) -> tuple[Matrix, pd.DataFrame, Counts]:
        """A locus for each gene's span: its values, its position, and each gene's row or -1.

        A sample's value is that of the segment at the gene's middle, or if that falls in a gap,
        of the nearest segment that overlaps the gene. With none it is missing. Where
        several hold the middle, as from replicate arrays, it is their mean.
        """
        covered = genes.chromosome.isin(self.frame.chromosome)
        if not covered.any():
            raise InputError(
                f"No gene is on a chromosome of {self.source}, which has "
                f"{examples(self.frame.chromosome.unique())}. Spell them alike in --genes."
            )
        loci = genes[covered].drop_duplicates().reset_index(drop=True)
        own = pd.MultiIndex.from_frame(loci).get_indexer(pd.MultiIndex.from_frame(genes))
        values = np.full((len(loci), len(samples)), np.nan)
        on_chromosome, middles = loci.groupby("chromosome").indices, midpoints(loci)
        first, last = loci.start.to_numpy(), loci.end.to_numpy()
        measured, replicated = self.frame.dropna(subset="value"), set()
        spans = measured[["start", "end", "value"]].to_numpy()
        for (sample, name), segments in measured.groupby(["sample", "chromosome"]).indices.items():
            if sample in samples and name in on_chromosome:
                rows, (starts, ends, means) = on_chromosome[name], spans[segments].T
                best = nearest(middles[rows], starts, ends)
                overlaps = (starts[best] <= last[rows]) & (ends[best] >= first[rows])
                value = np.where(overlaps, means[best], np.nan)
                depth = _covering(middles[rows], starts, ends, np.ones(len(means)))
                if (several := depth > 1).any():
                    value[several] = _covering(middles[rows], starts, ends, means)[several]
                    value[several] /= depth[several]
                    replicated.add(sample)
                values[rows, samples.get_loc(sample)] = value
        if replicated:
            account.notes.append(
                f"Overlapping segments were averaged in {examples(sorted(replicated))}."
            )
        names = [f"{name}:{start:.0f}-{end:.0f}" for name, start, end in loci.to_numpy()]
        matrix = from_frame(pd.DataFrame(values, names, samples, copy=False), self.source.name)
        return replace(matrix, source=self.source), loci, own


def _covering(points: Floats, starts: Floats, ends: Floats, values: Floats) -> Floats:
    """The sum of the values of the segments with start <= point < end."""

    def passed(edges: Floats) -> Floats:
        order = np.argsort(edges)
        totals = np.concatenate([[0], np.cumsum(values[order])])
        return totals[np.searchsorted(edges[order], points, side="right")]

    return (passed(starts) - passed(ends)).round(12)
