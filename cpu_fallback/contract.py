"""The records, codes and tolerances that cross the kernel boundary.

They live in the lowest layer so that both back ends read one definition: the CUDA sources
receive every upper-case number here as a preprocessor macro.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int32]
Counts = NDArray[np.int64]

# Rows of the (N_FIELDS, models) array that a batch of Cox fits returns.
N, EVENTS, COEF, SE, LR, WALD, SCORE, STATUS = range(8)
N_FIELDS = 8

# Values of STATUS. A divergent fit has an infinite COEF, and keeps LR and SCORE.
OK, DIVERGENT, CONSTANT, NO_EVENTS, MISSING, NOT_CONVERGED, COLLINEAR = range(7)
STATUS_NAMES = ("ok", "divergent", "constant", "no_events", "missing", "not_converged", "collinear")

# Values whose spread is below this share of their size differ by rounding alone.
FLAT = 1e-13

# The quick Cox fit. Steps and coefficients are in units of 1 / max|x - mean|.
QUICK_SWEEPS = 8
QUICK_LAST_STEP = 4e-4  # finishing by Taylor series then errs by (2 step)^3 / 6 < 1e-10
QUICK_MAX_COEF = 40.0  # keeps every exp() far from overflow
QUICK_MIN_VARIANCE = 1e-5  # below it, variances from raw moments lose too many digits
QUICK_MAX_SPREAD = 1e30  # fourth powers must neither overflow nor underflow

# The careful Cox fit, for whatever the quick one gives up on.
CAREFUL_SWEEPS = 1000
CAREFUL_LAST_STEP = 1e-11
DIVERGENT_COEF = 1e300  # stands in for infinity, which would give inf * 0

# The adjusted Cox fit. A gain is the score test of what is left: twice the log-likelihood to come.
MAX_TERMS = 16
ADJUSTED_SWEEPS = 300
ADJUSTED_GAIN = 1e-17
ADJUSTED_SLOW_GAIN = 1e-10  # for a fit that diverges, before rounding swamps its information
ADJUSTED_MOVING = 0.01  # a last step above this, in units of 1 / max|x - mean|, is divergence
ADJUSTED_PIVOT = 1e-10  # the share of a term's second moment below which it has no information
ADJUSTED_HEADROOM = 20.0  # a weight may exceed the reference patient's by e to this power

# Rows of the (3, labellings) maxima of two classes: Welch's t squared, and each sign of difference.
T2, UP, DOWN = range(3)
LARGEST_T2 = 1e12  # stands for classes with no spread at all

# Statistics closer than this, relative to 1 + their size, are tied.
TIE = 1e-9

# An odd number with well-mixed bits, for the hash that orders a generated set.
HASH_MULTIPLIER = 0x2545F4914F6CDD1D

# Bins in the histogram of rivals' sqrt(chi-square). The last is open-ended.
RIVAL_BINS = 1024


class RiskSets(NamedTuple):
    """An outcome, laid out for one sweep from the longest follow-up to the shortest.

    Attributes:
        order: (patients,) the matrix column at each position. Within a tied time the censored
            come before the events, so the risk set of a time is a prefix of the positions.
        bounds: (event times, 2) the position of each time's first event, and one past its last.
        efron: Efron's approximation for tied events, or else Breslow's.
    """

    order: Indices
    bounds: Indices
    efron: bool


class Subsets(NamedTuple):
    """The RiskSets of some subsets of the patients, such as training folds, padded to one length.

    Attributes:
        orders: (subsets, patients).
        bounds: (subsets, most event times, 2).
        sizes: (subsets, 2) each one's patients and event times.
    """

    orders: Indices
    bounds: Indices
    sizes: Indices
    efron: bool


class Designs(NamedTuple):
    """An outcome with covariates or strata: one design, or one for each of some subsets.

    Attributes:
        orders: (designs, patients) the column at each position: by stratum, then as in RiskSets.
        covariates: (designs, patients, terms) at each position, with a variance of about 1.
        bounds: (designs, most event times, 3) the first position of the time's stratum, and then
            as in RiskSets.
        sizes: (designs, 2) each one's patients and event times.
        starts: (designs, terms) the covariates-only fit.
    """

    orders: Indices
    covariates: Floats
    bounds: Indices
    sizes: Indices
    starts: Floats
    efron: bool


class Leading(NamedTuple):
    """For each condition, at least its best ``keep`` rows and all tied with them, in any order.

    Both are (conditions, some width). A statistic of 0 marks an empty place.
    """

    rows: Indices
    statistics: Floats


class Timeline(NamedTuple):
    """An outcome, laid out for log-rank tests.

    Attributes:
        last: (patients,) at how many of the event times each was at risk.
        event: (patients,) 0 or 1.
        times: the number of event times.
    """

    last: Indices
    event: Indices
    times: int


class Splits(NamedTuple):
    """Each marker's best cut.

    Attributes:
        chi2: positive where the high group fares worse, and NaN where there is no cut.
        places: in the marker's order, of the last patient in the low group; or -1.
        curves: (markers, patients) the chi2 at each place, if asked for.
    """

    chi2: Floats
    places: Indices
    curves: Floats


class Adjustment(NamedTuple):
    """Makes row k into ``(row[order] - centres[k]) * scales[k]``."""

    order: Indices
    centres: Floats
    scales: Floats


class Pool(NamedTuple):
    """The features that sums are made from, in one cohort.

    The sum for a set is ``sum_j weights[j] / peers_j * rows[members[j]]``, where ``peers_j``
    counts the members on the same side as member j.

    Attributes:
        rows: (features, patients) from ``Kernels.gather``, with RiskSets already in their order.
        sides: (features,) 0 or 1.
        risk_sets: the outcome.
        noise: a sum that spreads no further than this is constant.
    """

    rows: Any
    sides: Indices
    risk_sets: RiskSets | Designs
    noise: float


class Combinations(NamedTuple):
    """Sets that the kernel generates: those of colexicographic rank first, first + 1, ...

    Attributes:
        binomials: (size, features) C(m, j + 1) at [j, m], capped to fit.
        shuffle: 0 leaves each set ascending. Any other key orders it by a hash of key and rank.
    """

    first: int
    length: int
    binomials: Counts
    shuffle: int


class Contest(NamedTuple):
    """How rivals are reduced.

    Attributes:
        bars: (cohorts,) the likelihood-ratio chi-square that a rival must exceed.
        bin_width: of the histogram of sqrt(chi-square).
        keep: how many of the best rivals to bring back.
    """

    bars: Floats
    bin_width: float
    keep: int


class Shortlist(NamedTuple):
    """At least the best ``keep`` rivals of a block and all tied with them, in any order."""

    rivals: Counts
    chi2: Floats


class Tally(NamedTuple):
    """A block of rivals, reduced.

    Attributes:
        histogram: (cohorts, RIVAL_BINS) rivals with a result.
        better: (cohorts,) rivals over that cohort's bar, by more than a tie.
        tied: (cohorts,) rivals tied with it.
        cascade: (cohorts,) rivals over the bar in that cohort and in every earlier one.
        best: by chi-square in the first cohort.
        survivors: the same, among rivals over every bar.
    """

    histogram: Counts
    better: Counts
    tied: Counts
    cascade: Counts
    best: Shortlist
    survivors: Shortlist


class Hits(NamedTuple):
    """Pairs that reached a threshold, in any order: row of x, row of y, r, complete samples."""

    x: Indices
    y: Indices
    r: Floats
    n: Indices


class Screen(NamedTuple):
    """Which pairs of a product count.

    Attributes:
        ranked: the rows hold midranks, to be taken again where a pair loses samples.
        min_samples: the fewest complete samples that a pair may have.
        thresholds: ascending values of |r|. A hit reaches the first.
    """

    ranked: bool
    min_samples: int
    thresholds: Floats

    def count_hits(self, hits: Hits, copies: Indices, counts: Counts) -> None:
        """Add each hit's copies to ``counts``, at the highest threshold that it reaches."""
        reached = np.searchsorted(self.thresholds, np.abs(hits.r), side="right")
        np.add.at(counts, reached - 1, copies[hits.y].astype(np.int64))


def screen_margin(samples: int) -> float:
    """Bound the error of a float32 dot product of two unit vectors, in any order of summation."""
    return 2 * (samples + 2) * 2.0**-24
