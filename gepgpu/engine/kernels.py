"""The protocol between analyses and back ends: NumPy arrays in, reduced NumPy arrays out.

Matrices are C-contiguous float64, (rows, samples), with NaN for a missing value. What ``upload``
returns is opaque, and only for the back end that made it.
"""

from collections.abc import Sequence
from typing import Any, Protocol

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
    Splits,
    Subsets,
    Tally,
    Timeline,
)


class Kernels(Protocol):
    """Every method may be called from several threads at once, and may raise MemoryError.

    Attributes:
        name: "cpu" or "gpu", for provenance only.
        max_threads: more host threads than this gain nothing.
        block_bytes: the largest block worth making.
        block_work: the sample visits that keep a block to about a second or less.
    """

    name: str
    max_threads: int
    block_bytes: int
    block_work: int

    def free_bytes(self) -> int | None:
        """The device's free memory, or None where the kernels use the host's."""

    def upload(self, values: Floats, adjustment: Adjustment | None = None) -> Any:
        """Put rows where the kernels run, for the Cox and paired methods."""

    def reserve(self, rows: int, samples: int) -> Any:
        """An empty shelf for rows that are needed more than once, where the kernels run."""

    def fill(self, shelf: Any, start: int, values: Floats) -> None:
        """Put rows on a shelf, from its row ``start`` on."""

    def gather(self, shelf: Any, which: Counts, adjustment: Adjustment | None = None) -> Any:
        """As ``upload``, for rows of a shelf."""

    def for_product(self, rows: Any) -> Any:
        """Prepare uploaded rows for the product methods."""

    def cox_fit(self, rows: Any, risk_sets: RiskSets | Designs) -> Floats:
        """Fit each row alone, or beside the covariates. Returns (N_FIELDS, rows)."""

    def cox_maxima(
        self, rows: Any, risk_sets: RiskSets | Designs, permutations: Indices, field: int
    ) -> Floats:
        """The largest LR, WALD or SCORE over rows with a result, or 0, under each permutation.

        ``permutations`` is (B, patients): position i takes column ``order[permutation[i]]``;
        with Designs, the patient of column j takes column ``permutation[j]``.
        """

    def cox_fit_sums(self, pool: Pool, members: Indices, weights: Floats) -> Floats:
        """Fit the sum of each set of ``members`` (sets, size). Returns (N_FIELDS, sets)."""

    def cox_tally(
        self, pools: Sequence[Pool], sets: Indices | Combinations, weights: Floats, contest: Contest
    ) -> Tally:
        """Fit the sum of each set in every cohort, and reduce the fits."""

    def cox_leaders(self, rows: Any, subsets: Subsets | Designs, keep: int) -> Leading:
        """In each subset, the rows of largest LR, which takes the sign of its coefficient."""

    def product_leaders(self, rows: Any, vectors: Floats, keep: int) -> Leading:
        """For each of the (vectors, samples), the complete rows of largest absolute product."""

    def running_logrank(
        self, timeline: Timeline, orders: Indices, cuts: Indices, curves: bool
    ) -> Splits:
        """Test each cut of each marker. The first maximum wins.

        ``orders`` is (markers, patients): the patients by ascending marker, then -1 for each who
        has none. ``cuts`` is 1 at the places after which to cut, in a row a marker or one for all.
        """

    def labelled_maxima(
        self, rows: Any, labellings: Indices, bars: Floats, maxima: Floats
    ) -> tuple[Floats, Counts]:
        """Carry each labelling's ``maxima`` through centred rows, in their order.

        ``labellings`` is (B, size): the samples of one class. With the new maxima come, for each
        row, the labellings whose T2 so far reaches its bar. The bars ascend.
        """

    def paired_r(self, x: Any, y: Any, ranked: bool) -> tuple[Floats, Indices]:
        """r of each row of x with the same row of y, and its number of complete samples.

        r is NaN for a constant side or under three samples. ``ranked`` says that the rows hold
        midranks, to be taken again where a pair loses samples.
        """

    def paired_counts(
        self, x: Any, y: Any, ranked: bool, permutations: Indices, thresholds: Floats
    ) -> Counts:
        """Permute the samples of x, and count each r at the highest threshold that it reaches.

        ``permutations`` is (B, samples), and ``thresholds`` ascend.
        """

    def product_hits(self, x: Any, y: Any, screen: Screen) -> Hits:
        """The pairs of a row of x and a row of y that pass the screen."""

    def product_counts(
        self, x: Any, y: Any, screen: Screen, permutations: Indices, copies: Indices
    ) -> Counts:
        """Permute the samples of x, and count each hit at the highest threshold that it reaches.

        A hit on row j of y counts ``copies[j]`` times.
        """
