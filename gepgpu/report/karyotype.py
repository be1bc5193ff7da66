"""The pages of ``vca``: calls along the genome, predicted against measured, and performance."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gepgpu.genome.positions import GenomeAxis
from gepgpu.report.genome import MOST_ROWS, heat_map, map_height, painted, shade_chromosomes
from gepgpu.report.page import BLUE, GREY, INK, RED, Figure, Page, Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Summary = Mapping[str, Any]
Tables = Mapping[str, pd.DataFrame]

COLOURS = {"loss": BLUE, "normal": GREY, "gain": RED}
ACROSS, MOST_PANELS = 8, 48
FIGURES = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "accuracy": "Accuracy",
    "accuracy_always_normal": "Always normal",
    "mcc": "MCC",
    "mcc_low": "from",
    "mcc_high": "to",
}
BY_REGION = {"region": "Region", "n": "Samples", "gains": "Gains", "losses": "Losses", **FIGURES}
COUNTING = (
    "Sensitivity is the share of gains and losses called in the right direction, and a no_call "
    "counts as normal."
)
METHODS = {
    "best": (
        "The estimate is a region's most probable log2 ratio, given its genes and hidden factors "
        "that act on genes everywhere."
    ),
    "paper": (
        "A region is called by the mean expression of its copy-number-sensitive genes, at the "
        "cutoffs of highest MCC."
    ),
}


def training_page(
    summary: Summary,
    tables: Tables,
    *,
    regions: pd.DataFrame,
    axis: GenomeAxis,
    tp53: pd.Series | None,
) -> Page:
    calls, performance, options = tables["calls"], tables["performance"], summary["options"]
    numbers = {
        "Samples": summary["samples_used"],
        "Regions called": f"{len(summary['regions_called'])} of {len(regions)}",
        "MCC, unseen": summary["mcc"],
        "Accuracy": summary["accuracy"],
        "Always normal": summary["accuracy_always_normal"],
    }
    order = _ordered(calls, "measured")
    figures = [
        _map(
            "Measured",
            "Each region's mean log2 ratio. The most altered samples are at the top.",
            calls,
            "measured",
            order,
            regions,
            axis,
        ),
        _map(
            "Predicted from expression",
            "The same samples, each by a model that never saw it. Grey is no call.",
            calls,
            "estimate",
            order,
            regions,
            axis,
        ),
        _frequency(calls, regions, axis),
        _quality(performance),
    ]
    if len(
        names := calls.region[calls.estimate.notna()]
        .value_counts(sort=False)
        .index.intersection(summary["regions_called"])
    ):
        shown = regions.index[regions.index.isin(names)][:MOST_PANELS]
        caption = (
            "A point a sample, coloured by its call. Measured log2 ratios run across and "
            "estimates up; dashes are the threshold."
        )
        draw = partial(_panels, calls, shown, summary["threshold"])
        figures.append(
            Figure(
                "Predicted against measured",
                caption,
                draw,
                wide=True,
                height=0.2 + 1.4 * -(-len(shown) // ACROSS),
            )
        )
    if tp53 is not None:
        caption = (
            "Mutations move TP53's expression too, so it is reported for itself, and is no call."
        )
        figures.append(Figure(f"TP53 beside {tp53.name}", caption, partial(_tp53, tp53), height=3))
    rows = Rows(
        "In unseen samples",
        performance.fillna({"reason": ""}),
        BY_REGION | {"sensitive_genes": "Sensitive genes", "reason": "No call, because"},
        "performance.tsv",
        len(performance),
    )
    method = (
        f"A region is gained or lost if its mean log2 ratio is beyond {summary['threshold']:g}. "
        f"{METHODS[options['method']]} Each of {options['folds']} folds was called by a model "
        "made without it: its genes, its cutoffs and its choice of regions too. "
        f"{COUNTING} Pooled figures are over the regions altered in 5 or more samples."
    )
    return Page("Virtual karyotype: training", numbers, figures, [rows], method)


def prediction_page(
    summary: Summary, tables: Tables, *, regions: pd.DataFrame, axis: GenomeAxis
) -> Page:
    calls, words = tables["calls"], tables["karyotypes"]
    numbers = {
        "Samples": len(words),
        "Gains": summary["calls"].get("gain", 0),
        "Losses": summary["calls"].get("loss", 0),
        "Hyperdiploid": summary["n_hyperdiploid"],
    }
    caption = "Each region's estimated log2 ratio. Grey is no call."
    figures = [
        _map(
            "Predicted from expression",
            caption,
            calls,
            "estimate",
            _ordered(calls, "estimate"),
            regions,
            axis,
        )
    ]
    headings = {
        "sample": "Sample",
        "karyotype": "Karyotype",
        "hyperdiploid": "Hyperdiploid",
        "tp53": "TP53",
        "tp53_percentile": "Its percentile",
    }
    rows = [Rows("Karyotypes", words, headings, "karyotypes.tsv", 50)]
    if len(words) > 1:
        figures.append(_frequency(calls, regions, axis))
        reasons = (
            pd.Series(summary["no_call"], dtype=object).rename_axis("region").to_frame("reason")
        )
        rows.append(
            Rows(
                "Regions that the model cannot call",
                reasons,
                {"region": "Region", "reason": "Because"},
                "summary.json",
                len(regions),
            )
        )
    else:
        headings = {
            "region": "Region",
            "estimate": "Estimate",
            "call": "Call",
            "confidence": "Confidence",
            "reason": "No call, because",
        }
        rows.append(
            Rows("Regions", calls.fillna({"reason": ""}), headings, "calls.tsv", len(regions))
        )
    method = (
        f"{METHODS[summary['method']]} The model was trained to find mean log2 ratios beyond "
        f"{summary['threshold']:g}. Hyperdiploid means a gain of two or more of chromosomes 3, 5, "
        "7, 9, 11, 15, 19 and 21, as in myeloma."
    )
    return Page("Virtual karyotype", numbers, figures, rows, method)


def evaluation_page(summary: Summary, tables: Tables) -> Page:
    performance = tables["performance"]
    numbers = {
        "Samples": summary["samples"],
        "Regions": summary["regions"],
        "MCC": summary["mcc"],
        "Accuracy": summary["accuracy"],
        "Always normal": summary["accuracy_always_normal"],
    }
    figures = [
        _quality(own, f", against {name}")
        for name, own in performance.groupby("reference", sort=False)
    ]
    means = {
        f"mean_{key}": FIGURES[key] for key in ("sensitivity", "specificity", "accuracy", "mcc")
    }
    rows = [
        Rows(
            "Average performance",
            tables["overview"],
            {
                "reference": "Reference",
                "kind": "Kind",
                "samples": "Samples",
                "regions": "Regions",
                **means,
            },
            "overview.tsv",
        ),
        Rows(
            "By region",
            performance,
            {"reference": "Reference", **BY_REGION, "no_call": "No call"},
            "performance.tsv",
            200,
        ),
    ]
    method = (
        f"{COUNTING} Averages are over the regions that have any call; the figures at the top are "
        "pooled over all."
    )
    return Page("Calls against a reference", numbers, figures, rows, method)


def _ordered(calls: pd.DataFrame, column: str) -> pd.Index:
    """The most altered first. Of a large cohort, an even sample."""
    order = (
        calls[column].abs().groupby(level=0).sum().sort_values(ascending=False, kind="stable").index
    )
    return order[:: -(-len(order) // MOST_ROWS)]


def _map(
    title: str,
    caption: str,
    calls: pd.DataFrame,
    column: str,
    order: pd.Index,
    regions: pd.DataFrame,
    axis: GenomeAxis,
) -> Figure:
    def draw(axes: "Axes") -> None:
        own = calls[calls.index.isin(order)].join(regions, "region")
        own = own.iloc[
            np.argsort((own.start - own.end).to_numpy(), kind="stable")
        ]  # small regions on top
        image = painted(order.get_indexer(own.index), axis.spans(own), own[column], len(order))
        heat_map(image, order.tolist(), axis, axes)

    return Figure(title, caption, draw, wide=True, height=min(map_height(len(order)), 3.6))


def _frequency(calls: pd.DataFrame, regions: pd.DataFrame, axis: GenomeAxis) -> Figure:
    def draw(axes: "Axes") -> None:
        left, right = axis.spans(regions)
        for word, sign in ("gain", 1), ("loss", -1):
            shares = {
                key: sign
                * 100
                * (calls[key] == word).groupby(calls.region.to_numpy()).mean()[regions.index]
                for key in ("call", "reference")
                if key in calls
            }
            axes.bar(
                left,
                shares["call"],
                right - left,
                align="edge",
                color=COLOURS[word],
                edgecolor="white",
                linewidth=0.4,
                label=word,
            )
            if "reference" in shares:
                axes.hlines(
                    shares["reference"],
                    left,
                    right,
                    INK,
                    linewidth=1.2,
                    label="measured" if sign < 0 else "",
                )
        axes.axhline(0, color=INK, linewidth=0.6)
        axes.set(ylabel="samples (%)")
        axes.yaxis.set_major_formatter(lambda value, _: f"{abs(value):g}")
        shade_chromosomes(axis, axes)
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=3)

    return Figure(
        "Frequency of gains and losses",
        "Gains are drawn upwards and losses downwards.",
        draw,
        wide=True,
        height=2.8,
    )


def _quality(performance: pd.DataFrame, suffix: str = "") -> Figure:
    def draw(axes: "Axes") -> None:
        at, called = np.arange(len(performance)), performance.no_call < performance.n
        called &= performance.reason.isna() if "reason" in performance else True
        colours = np.where(called, BLUE, GREY).tolist()
        axes.vlines(at, performance.mcc_low, performance.mcc_high, colours, linewidth=1.2)
        axes.scatter(at, performance.mcc, 22, colours, zorder=3)
        axes.axhline(0, color=INK, linewidth=0.6)
        axes.set_xticks(
            at, [name[:18] for name in performance.index], rotation=90 * (len(at) > 12), size=8
        )
        axes.set(
            ylabel="MCC",
            ylim=(min(-0.1, np.nan_to_num(performance.mcc_low.min())), 1.05),
            xlim=(-0.7, len(at) - 0.3),
        )

    caption = "With 95% intervals. Calling everything normal gives 0. Grey regions get no call."
    return Figure(f"Matthews correlation by region{suffix}", caption, draw, wide=True, height=2.7)


def _panels(calls: pd.DataFrame, names: pd.Index, threshold: float, axes: "Axes") -> None:
    figure = axes.figure
    axes.remove()
    grid = figure.subplots(-(-len(names) // ACROSS), ACROSS, squeeze=False).ravel()
    for spare in grid[len(names) :]:
        spare.set_axis_off()
    for panel, name in zip(grid, names, strict=False):
        own = calls[(calls.region == name) & calls.estimate.notna()]
        limit = 1.1 * max(own[["measured", "estimate"]].abs().max(axis=None), 1.5 * threshold)
        for line in (panel.axhline, panel.axvline):
            for level in -threshold, threshold:
                line(level, color=GREY, linewidth=0.6, linestyle="--")
        panel.scatter(
            own.measured,
            own.estimate,
            6,
            own.call.map(COLOURS).tolist(),
            linewidths=0,
            rasterized=len(own) > 200,
        )
        panel.set(xlim=(-limit, limit), ylim=(-limit, limit), xticks=[], yticks=[])
        panel.set_title(name[:18], size=9, pad=2)


def _tp53(values: pd.Series, axes: "Axes") -> None:
    random, classes = np.random.default_rng(0), [word for word in COLOURS if word in values.index]
    for place, word in enumerate(classes):
        own = values[values.index == word].dropna()
        axes.scatter(
            place + random.uniform(-0.2, 0.2, len(own)),
            own,
            12,
            COLOURS[word],
            linewidths=0,
            rasterized=len(own) > 500,
        )
        axes.hlines(own.median(), place - 0.3, place + 0.3, INK)
    axes.set_xticks(range(len(classes)), classes)
    axes.set(xlabel=f"{values.name}, as measured", ylabel="TP53 expression")
