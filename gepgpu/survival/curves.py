"""Kaplan-Meier curves, from lifelines."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gepgpu.survival.outcome import Outcome

COLUMNS = ["group", "time", "at_risk", "events", "censored", "survival", "low", "high"]


def kaplan_meier(outcome: Outcome, groups: NDArray[Any]) -> pd.DataFrame:
    """A row for each group at time 0 and at each of its times. Intervals are 95%, log-log."""
    from lifelines import KaplanMeierFitter

    curves = []
    for group in sorted(set(groups.tolist()) - {None}):
        fitted = KaplanMeierFitter().fit(
            outcome.time[groups == group], outcome.event[groups == group]
        )
        counts = fitted.event_table[["at_risk", "observed", "censored"]]
        curve = pd.concat([counts, fitted.survival_function_, fitted.confidence_interval_], axis=1)
        curves.append(curve.reset_index().set_axis(COLUMNS[1:], axis=1).assign(group=group))
    return (
        pd.concat(curves, ignore_index=True)[COLUMNS] if curves else pd.DataFrame(columns=COLUMNS)
    )


def survival_at(curves: pd.DataFrame, times: Sequence[float]) -> pd.DataFrame:
    """Past a group's last follow-up nothing is known, unless its curve has reached 0."""
    rows = []
    for group, curve in curves.groupby("group"):
        for time in times:
            estimate = curve[curve.time <= time].iloc[-1][["survival", "low", "high"]]
            later = curve.at_risk[curve.time >= time]
            if not len(later) and estimate.survival > 0:
                estimate = estimate * np.nan
            rows.append([group, time, later.iloc[0] if len(later) else 0, *estimate])
    return pd.DataFrame(rows, columns=["group", "time", "at_risk", "survival", "low", "high"])


def round_times(outcome: Outcome) -> list[float]:
    """A few round times, while a tenth of the patients are still followed."""
    end = float(np.quantile(outcome.time, 0.9))
    if not end:
        return [0.0]
    unit = 10 ** np.floor(np.log10(end / 4))
    step = next(unit * multiple for multiple in (1, 2, 5, 10) if end / (unit * multiple) < 6)
    return [float(f"{step * k:.6g}") for k in range(1, int(end / step) + 1)]
