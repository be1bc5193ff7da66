"""An expression matrix and a clinical table, joined by sample id and validated once."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from gepgpu.engine.resources import memory_budget
from gepgpu.errors import InputError, examples
from gepgpu.io.names import names_samples
from gepgpu.io.source import File, Source
from gepgpu.io.store import Extent
from gepgpu.io.table import Table, load_table
from gepgpu.io.tiles import Room
from gepgpu.matrix.load import Ids, MatrixLike, load_matrix
from gepgpu.matrix.matrix import Matrix
from gepgpu.matrix.values import Held
from gepgpu.matrix.view import View

MIN_SAMPLES = 3
MIN_MATCH = 0.1  # of the smaller side; below it, the ids are taken to be spelt differently
GOOD_MATCH = 0.5  # below it, ids from both sides are shown


@dataclass
class Account:
    """What happened to the inputs, for the summary: samples dropped by reason, and remarks."""

    dropped: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def drop(self, reason: str, samples: pd.Index) -> None:
        if len(samples):
            self.dropped.setdefault(reason, []).extend(samples)

    def include(self, other: "Account", prefix: str = "") -> None:
        for reason, samples in other.dropped.items():
            self.drop(prefix + reason, pd.Index(samples))
        self.notes += [prefix + note for note in other.notes]


class Cohort:
    """Expression and, optionally, clinical data for the same samples.

    Args:
        expression: features x samples. A DataFrame; the path or URL of a TSV, CSV or Parquet file
            or of a Zarr store from ``convert``; or a NumPy, Zarr or Dask array. A transposed
            matrix is recognised by its sample ids. Only a file is copied, so do not change the
            others while the cohort is in use. A Series is one patient. None gives a cohort of
            clinical data alone.
        clinical: samples x columns, as a DataFrame or a file. Only samples in both are kept.
        features, samples: the ids of an array's rows and columns.
        memory_limit: a file that needs more than a quarter of this is not held in memory, but
            streamed from a temporary store. By default, half of the machine's memory.
        stream: do so however small the file is.
        scratch: the folder for that store. By default, the system's temporary one.
    """

    def __init__(
        self,
        expression: MatrixLike = None,
        clinical: pd.DataFrame | File | None = None,
        *,
        features: Ids = None,
        samples: Ids = None,
        memory_limit: int | str | None = None,
        stream: bool = False,
        scratch: File | None = None,
    ) -> None:
        table = None if clinical is None else load_table(clinical, "clinical")  # the quick one
        room = Room(
            memory_budget(memory_limit), None if scratch is None else Path(scratch), not stream
        )
        if expression is None and table is not None:
            self.matrix = _no_expression(table)
        else:
            self.matrix = load_matrix(expression, "expression", room, features, samples)
        self.clinical: Table | None = None
        self.account = Account(notes=self.matrix.remarks())
        if table is not None:
            self._join(table)

    @property
    def samples(self) -> pd.Index:
        return self.matrix.samples

    @property
    def features(self) -> pd.Index:
        return self.matrix.features

    @property
    def expression(self) -> Matrix:
        """The matrix, for an analysis that cannot do without."""
        if not len(self.features):
            raise InputError("This analysis needs an expression matrix: give --expression.")
        return self.matrix

    def __repr__(self) -> str:
        return f"Cohort({len(self.features):,} features x {len(self.samples):,} samples)"

    def _join(self, clinical: Table) -> None:
        ids = clinical.ids(clinical.id_column(self.samples.append(self.features)))
        matrix = oriented(self.matrix, ids, self.account)
        ids = respelt(ids, matrix.samples, clinical.source, self.account)
        named = ids != ""
        least = MIN_SAMPLES if len(matrix.features) else 1
        shared = join(
            matrix.samples, matrix.source, ids[named], clinical.source, self.account, least
        )
        self.matrix = matrix.select(shared)
        self.clinical = clinical.take(named.nonzero()[0][ids[named].get_indexer(shared)])


def _no_expression(clinical: Table) -> Matrix:
    named = [i for i, name in enumerate(clinical.frame.columns) if names_samples(name)]
    ids = clinical.ids([*named, 0][0])
    values = Held(np.empty((0, np.count_nonzero(ids != ""))), "")
    return Matrix(View(values), pd.Index([], object), ids[ids != ""], clinical.source, Extent())


def refuse_duplicates(samples: pd.Index, source: Source) -> None:
    if samples.has_duplicates:
        repeated = examples(samples[samples.duplicated()].unique())
        raise InputError(
            f"{source} has duplicate sample ids: {repeated}. Keep one of each, or give them "
            "different ids."
        )


def overlap(a: pd.Index, b: pd.Index) -> int:
    return len(set(a.tolist()).intersection(b.tolist()))


def oriented(matrix: Matrix, samples: pd.Index, account: Account) -> Matrix:
    """The matrix, transposed if these samples are in its rows."""
    in_columns = overlap(samples, matrix.samples)
    if in_columns >= GOOD_MATCH * len(matrix.samples):
        return matrix
    if overlap(samples, matrix.features) <= in_columns:
        return matrix
    return transposed(matrix, account)


def transposed(matrix: Matrix, account: Account) -> Matrix:
    account.notes.append(
        f"Samples were found in the rows of {matrix.source}, so it was transposed."
    )
    return matrix.transposed()


def respelt(ids: pd.Index, known: pd.Index, source: Source, account: Account) -> pd.Index:
    """The ids in the letter case of the known ones, if that alone keeps most from matching."""
    distinct = ids.unique()
    spellings = {label.lower(): label for label in known}
    changed = pd.Index([spellings.get(label.lower(), label) for label in distinct], dtype=object)
    safe = len(spellings) == len(known) and changed.is_unique
    if not safe or overlap(distinct, known) >= GOOD_MATCH * overlap(changed, known):
        return ids
    account.notes.append(f"The sample ids of {source} were matched in another letter case.")
    return changed[distinct.get_indexer(ids)]


def join(
    left: pd.Index,
    left_source: Source,
    right: pd.Index,
    right_source: Source,
    account: Account,
    least: int = MIN_SAMPLES,
) -> pd.Index:
    """The samples on both sides, in the order of the left."""
    if (left.has_duplicates or right.has_duplicates) and overlap(left, right):
        refuse_duplicates(left, left_source)
        refuse_duplicates(right, right_source)
    shared = left[left.isin(right)]
    only_left, only_right = left[~left.isin(right)], right[~right.isin(left)]
    smaller = min(len(left), len(right))
    few = (
        f"Only {len(shared)} sample ids match. {left_source} has "
        f"{examples(only_left if len(only_left) else left)}; {right_source} has "
        f"{examples(only_right if len(only_right) else right)}."
    )
    if len(shared) < max(least, MIN_MATCH * smaller):
        fix = "Spell them alike in both" if len(shared) < smaller else "Add samples"
        raise InputError(f"{few} {fix}: an analysis needs at least {least}.")
    if len(shared) < GOOD_MATCH * smaller:
        account.notes.append(few)
    account.drop(f"not in {right_source}", only_left)
    account.drop(f"not in {left_source}", only_right)
    return shared
