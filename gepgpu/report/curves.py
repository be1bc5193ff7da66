"""Kaplan-Meier curves, with the numbers at risk beneath them."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gepgpu.report.page import BLUE, INK, RED

if TYPE_CHECKING:
    from matplotlib.axes import Axes

HEIGHT = 4.3
CAPTION = "Bands are 95% intervals, and ticks are censored patients."
MOST_TICKS = 300  # more would hide the curve


def draw_curves(curves: pd.DataFrame, time_name: str, axes: "Axes") -> None:
    axes.set(xlabel=time_name, ylabel="share without the event", ylim=(0, 1.02))
    axes.set_xlim(0, 1.02 * curves.time.max() if len(curves) and curves.time.max() else 1)
    times = [time for time in axes.get_xticks() if 0 <= time <= axes.get_xlim()[1]]
    groups = sorted(curves.groupby("group"), key=lambda item: item[0].startswith("low"))
    for line, (group, curve) in enumerate(groups):
        colour = BLUE if group.startswith("low") else RED
        steps = pd.concat([curve[:1].assign(survival=1.0, low=1.0, high=1.0), curve])
        label = f"{group} ({curve.at_risk.iloc[0]:,}; {curve.events.sum():,} events)"
        axes.step(steps.time, steps.survival, where="post", color=colour, label=label)
        axes.fill_between(
            steps.time, steps.low, steps.high, step="post", color=colour, alpha=0.12, linewidth=0
        )
        if len(censored := curve[curve.censored > 0]) <= MOST_TICKS:
            axes.plot(censored.time, censored.survival, "|", color=colour, markersize=5)
        at_risk = np.append(curve.at_risk, 0)[np.searchsorted(curve.time, times)]
        for time, count in zip(times, at_risk, strict=True):
            _beneath(axes, f"{count:,}", time, line, colour)
        _beneath(axes, group, None, line, colour)
    if groups:
        _beneath(axes, "at risk", None, -1, INK)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, columnspacing=1)


def _beneath(axes: "Axes", text: str, time: float | None, line: int, colour: str) -> None:
    axes.annotate(
        text,
        (time or 0, 0),
        (0 if time is not None else -18, -46 - 12 * line),
        xycoords=axes.get_xaxis_transform(),
        textcoords="offset points",
        ha="center" if time is not None else "right",
        color=colour,
        size=8.5,
        annotation_clip=False,
    )
