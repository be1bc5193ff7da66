"""Cox fits of every row of a matrix, and what a table says about a batch of fits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cpu_fallback import contract as c
from cpu_fallback.contract import Counts, Floats
from gepgpu.engine.engine import Cost, Engine
from gepgpu.engine.kernels import Kernels
from gepgpu.engine.permutations import Permutations
from gepgpu.survival.outcome import Patients

TESTS = {"lr": c.LR, "wald": c.WALD, "score": c.SCORE}
Z_95 = 1.959963984540054


@dataclass(frozen=True)
class FitRows:
    """Fit a block of rows, as observed and under each permutation of the patients."""

    patients: Patients
    permutations: Permutations
    field: int
    rows: Counts | None

    def __call__(self, kernels: Kernels, block: range) -> tuple[Floats, Floats]:
        which = block if self.rows is None else self.rows[block.start : block.stop]
        rows, risk_sets = kernels.upload(self.patients.matrix.rows(which)), self.patients.risk_sets
        maxima = [
            kernels.cox_maxima(rows, risk_sets, chunk, self.field)
            for chunk in self.permutations.chunks()
        ]
        return kernels.cox_fit(rows, risk_sets), np.concatenate([np.empty(0), *maxima])


def fit_rows(
    engine: Engine,
    patients: Patients,
    *,
    rows: Counts | None = None,
    permutations: int = 0,
    seed: int = 0,
    test: str = "lr",
) -> tuple[Floats, Floats]:
    """The (N_FIELDS, rows) fits, and the test's largest chi-square under each permutation."""
    samples = len(patients.time)
    task = FitRows(patients, Permutations(permutations, samples, seed), TESTS[test], rows)
    cost = Cost(memory=16 * samples + 8 * c.N_FIELDS, work=samples * (1 + permutations))
    count = len(patients.matrix.features if rows is None else rows)
    fits, maxima = [], np.zeros(permutations)
    for block_fits, block_maxima in engine.map(task, range(count), cost, "Fitting features"):
        fits.append(block_fits)
        np.maximum(maxima, block_maxima, out=maxima)
    return np.concatenate(fits, axis=1), maxima


def chi2_p(chi2: Floats) -> Floats:
    """The upper tail with one degree of freedom."""
    from scipy.special import erfc

    return np.asarray(erfc(np.sqrt(chi2 / 2)))


def ranking(chi2: Floats) -> Counts:
    """Largest first and NaN last. Ties keep their order, whichever way a back end rounded them."""
    order = np.argsort(-chi2, kind="stable")
    ranked = chi2[order]
    tied = ranked[:-1] - ranked[1:] <= c.TIE * (1 + ranked[1:])
    if not tied.any():
        return order
    return order[np.lexsort((order, np.concatenate([[0], np.cumsum(~tied)])))]


def estimates(fits: Floats) -> dict[str, Any]:
    """The columns n to hr_high. Hazard ratios are per unit, with 95% Wald intervals."""
    coef, se = fits[c.COEF], fits[c.SE]
    with np.errstate(over="ignore"):
        ratios = np.exp([coef, coef - Z_95 * se, coef + Z_95 * se])
    return {
        "n": fits[c.N].astype(np.int64),
        "events": fits[c.EVENTS].astype(np.int64),
        "coef": coef,
        "se": se,
        **dict(zip(("hr", "hr_low", "hr_high"), ratios, strict=True)),
    }


def statuses(fits: Floats) -> Any:
    return np.array(c.STATUS_NAMES, object)[fits[c.STATUS].astype(np.intp)]
