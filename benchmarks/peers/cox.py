"""Loops over other Cox fitters. They get arrays sorted by time, and compute no p-values."""

import math
from contextlib import contextmanager

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.cohorts import COVARIATES
from benchmarks.measure import versions
from benchmarks.peers.r import r_session
from benchmarks.peers.trial import Trial

ITEMS = 5000


def sorted_arrays(expression, clinical):
    order = np.argsort(clinical.time.to_numpy())
    time, event = clinical.time.to_numpy()[order], clinical.event.to_numpy(np.int32)[order]
    return expression.to_numpy().take(order, axis=1), time, event


def rust_fits(designs, time, event):
    """Each design's first coefficient, and its likelihood-ratio chi-square."""
    from survival.regression import coxph_fit_raw

    fits = (coxph_fit_raw(time, event, x, resid=False) for x in designs)
    return [(fit.coefficients[0], 2 * (fit.loglik[1] - fit.loglik[0])) for fit in fits]


def rust_name():
    return f"Rust {versions('survival')}"


def scan_trial(name, call, genes, expression, tolerance=1e-6):
    def check(result, answers):
        coef = np.reshape(answers, (genes, -1))[:, 0]
        ours = result.table.coef[expression.index[:genes]]
        np.testing.assert_allclose(ours, coef, atol=tolerance)

    return Trial(name, call, genes / len(expression), check)


@contextmanager
def rust_scan(tables):
    expression, clinical = tables
    rows, time, event = sorted_arrays(expression[:ITEMS], clinical)
    fixed = sorted_arrays(clinical.filter(COVARIATES).T, clinical)[0]
    designs = [np.vstack([x, fixed]).T.copy() for x in rows]
    yield scan_trial(rust_name(), lambda: rust_fits(designs, time, event), len(rows), expression)


@contextmanager
def r_scan(tables):
    rows, time, event = sorted_arrays(tables[0][:ITEMS], tables[1])
    outcome = pd.DataFrame({"time": time, "event": event})
    with r_session("survival", x=pd.DataFrame(rows.T), outcome=outcome) as r:
        r("x <- as.matrix(x); y <- Surv(outcome$time, outcome$event); stop <- coxph.control(); 0")
        fit = (
            "coxph.fit(x[, j, drop = FALSE], y, NULL, NULL, NULL, stop, NULL, 'efron', NULL, FALSE)"
        )
        loop = f"vapply(seq_len(ncol(x)), function(j) {fit}$coefficients, 0)"
        yield scan_trial(f"{r.name} `coxph.fit`", lambda: r(loop), len(rows), tables[0])


@contextmanager
def lifelines_scan(tables):
    from lifelines import CoxPHFitter

    frames = [tables[1].assign(x=x) for x in tables[0][:10].to_numpy()]
    yield scan_trial(
        versions("lifelines"),
        lambda: [CoxPHFitter().fit(frame, "time", "event").params_.x for frame in frames],
        len(frames),
        tables[0],
        tolerance=1e-4,  # its own test of convergence is that loose
    )


@contextmanager
def rust_challenge(tables):
    """It gets its scores ready-made."""
    (rows, time, event), random = sorted_arrays(*tables), np.random.default_rng(0)
    sets = [random.choice(len(rows), 5, replace=False) for _ in range(2 * ITEMS)]
    scores = rows[sets].mean(axis=1)[..., None]

    def check(result, _):
        best = [tables[0].index.get_indexer(names.split(",")) for names in result.table.features]
        _, chi2 = np.transpose(rust_fits(rows[best].mean(axis=1)[..., None], time, event))
        np.testing.assert_allclose(result.table.p, stats.chi2.sf(chi2, 1), rtol=1e-6)

    share = len(sets) / math.comb(len(rows), 5)
    yield Trial(rust_name(), lambda: rust_fits(scores, time, event), share, check)


@contextmanager
def rust_discover(tables):
    """Only the fits of one plain 10 x 10 cross-validation: no outer loop and no permutations."""
    expression, clinical = tables
    training = clinical.index[np.arange(len(clinical)) % 10 > 0]
    rows, time, event = sorted_arrays(expression[: 4 * ITEMS][training], clinical.loc[training])

    def check(result, _):
        members = result.tables["features"].query("in_signature")
        x, *outcome = sorted_arrays(expression.loc[members.index], clinical)
        coef, _ = np.transpose(rust_fits(x[..., None], *outcome))
        np.testing.assert_allclose(np.log(members.hr), coef, atol=1e-6)

    share = len(rows) / (100 * len(expression))
    yield Trial(rust_name(), lambda: rust_fits(rows[..., None], time, event), share, check)
