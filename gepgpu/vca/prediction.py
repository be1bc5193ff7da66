"""Calls gains and losses in new samples, from expression alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cpu_fallback.contract import FLAT, Counts, Floats
from gepgpu.cohort import Cohort
from gepgpu.engine.site import Site
from gepgpu.engine.task import Arrays, Cost, concatenated
from gepgpu.errors import InputError, examples
from gepgpu.genome.positions import GenomeAxis
from gepgpu.io.source import File
from gepgpu.io.table import load_table
from gepgpu.matrix.matrix import Matrix
from gepgpu.matrix.passes import by_row
from gepgpu.matrix.scale import on_log_scale
from gepgpu.matrix.view import View
from gepgpu.report.karyotype import prediction_page
from gepgpu.result import Result
from gepgpu.run import Run
from gepgpu.saved import facing, model_text, on_saved_scale, rows_named
from gepgpu.vca import tp53
from gepgpu.vca.karyotype import calls_table, karyotypes
from gepgpu.vca.learning import gene_symbols, patient_tags
from gepgpu.vca.model import Layer, Model
from gepgpu.vca.scorer import ENOUGH, Scorer

SCALING_NEEDS = 10  # samples
# What a cohort may differ by: in its median z-score, by method; and in the log of their size.
SHIFT, SPREAD = {"best": 0.5, "paper": 0.1}, 0.25
OFF_SCALE, TOO_FEW = (
    "this sample is on another scale than the model's",
    "too many of its genes are missing",
)
SCALE_FIX = (
    "Normalise it as the training samples were; or, for a cohort of the same disease, give "
    "--cohort-scaling."
)


def predict(
    cohort: Cohort,
    *,
    model: File | Result,
    cohort_scaling: bool = False,
    genes: pd.DataFrame | File | None = None,
    transform: str | None = None,
    seed: int = 0,
    backend: str = "auto",
    threads: int | None = None,
    memory_limit: int | str | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    out: File | None = None,
) -> Result:
    """Call each region of each sample as gain, loss, normal or no_call.

    Args:
        model: a model.json, or the result of ``train``.
        cohort_scaling: give each gene the training mean and spread, for another platform or scale.
            A sample's calls then depend on the others.
        genes: a table of ids and gene symbols, to find the model's genes on another platform.

    The other options are those of ``scan``.

    Returns:
        A result whose table has sample, region, estimate and call. Its table "karyotypes" has
        each sample's in words.
    """
    with Run("vca predict", locals(), ["calls.tsv", "karyotypes.tsv"]) as run:
        saved = Model.loads(*model_text(model, "model.json", run))
        annotation = cohort.expression.annotation if genes is None else load_table(genes, "genes")
        if annotation is not None and genes is not None:
            run.add_input("genes", annotation.source)
        known = {name for layer in saved.layers for name in (*layer.features, *layer.symbols)}
        matrix = facing(cohort, lambda ids: int(ids.isin(known).sum()), run)
        samples, symbols = matrix.samples, gene_symbols(matrix.features, annotation)
        if not cohort_scaling:
            matrix = on_saved_scale(matrix, transform, saved.transform, "model", run)
        elif len(samples) < SCALING_NEEDS:
            raise InputError(
                f"--cohort-scaling needs {SCALING_NEEDS} samples, and there are {len(samples)}."
            )
        else:
            matrix = on_log_scale(matrix, transform, run.engine)
            run.note(
                "Each gene was scaled across this cohort, which assumes gains and losses as "
                "frequent as in training."
            )

        names = saved.regions.index
        decided, why = (
            np.full((len(names), 3, len(samples)), np.nan),
            np.full((len(names), len(samples)), TOO_FEW, object),
        )
        moments = (
            by_row(run.engine, matrix.view, _moments, "Scaling the cohort")
            if cohort_scaling
            else None
        )
        by_sample = matrix.by_sample(run.engine)
        for layer in saved.layers:
            task = _task(layer, saved, matrix, by_sample, symbols, moments)
            cost = Cost(64 * len(layer.features), 200 * len(layer.features), on_host=True)
            scores, likeness = run.engine.fold(task, range(len(samples)), cost, "Calling")
            astray = (
                np.zeros(len(samples), bool)
                if cohort_scaling
                else _astray(likeness, layer, saved.method, matrix)
            )
            for name, own in zip(layer.regions, np.where(astray, np.nan, scores), strict=True):
                if name in saved.rules:
                    decided[names.get_loc(name)] = saved.rules[name].decide(own, saved.threshold)
                    why[names.get_loc(name), astray] = OFF_SCALE
            if astray.any():
                run.note(
                    f"No call for {examples(samples[astray])}: on another scale than the model's."
                )
        for name, reason in saved.reasons.items():
            why[names.get_loc(name)] = reason

        calls = calls_table(samples, names, decided, saved.threshold)
        calls["reason"] = np.where(np.isnan(decided[:, 1]), why, None).T.ravel()  # type: ignore[call-overload]
        words = karyotypes(samples, dict(zip(names, decided[:, 1], strict=True)))
        words = words.assign(
            **tp53.in_new_samples(
                matrix, saved.tp53, saved.feature_list, symbols, run, cohort_scaling=cohort_scaling
            )
        )
        if saved.layers:
            rows = rows_named(saved.layers[0].features, saved.feature_list, matrix.features)
            if (
                trained := np.isin(patient_tags(matrix, saved.layers, run, rows), saved.patients)
            ).any():
                calls["trained"] = np.repeat(trained, len(names))
                run.note(
                    f"The model was trained on {trained.sum():,} of these samples, so their calls "
                    "flatter it."
                )
        headline = {
            "calls": calls.call.value_counts(),
            "n_hyperdiploid": (words.hyperdiploid == "yes").sum(),
            "no_call": saved.reasons,
            "threshold": saved.threshold,
            "method": saved.method,
            "samples_used": len(samples),
        }
        page = partial(
            prediction_page,
            regions=saved.regions,
            axis=GenomeAxis.of_regions(saved.regions, saved.genome),
        )
        return run.finish(
            _finding(headline, words, len(names)),
            headline,
            {"calls": calls, "karyotypes": words},
            page,
        )


@dataclass(frozen=True)
class _Score:
    """Items are samples. A gene's value is its column's, times ``gain``, plus ``offset``."""

    samples: View
    gain: Floats
    offset: Floats
    scorer: Scorer

    def __call__(self, site: Site, block: range) -> Arrays:
        values = self.samples.read(block) * self.gain + self.offset
        return self.scorer.scores(values), self.scorer.likeness(values)

    def merge(self, parts: Sequence[Arrays]) -> Arrays:
        return concatenated(parts)


def _moments(block: Floats) -> tuple[Floats, Floats]:
    frame = pd.DataFrame(block.T)
    mean, sd = frame.mean().to_numpy(), frame.std().to_numpy()
    return mean, np.where(sd > FLAT * np.abs(mean), sd, np.nan)


def _task(
    layer: Layer,
    saved: Model,
    matrix: Matrix,
    by_sample: View,
    symbols: pd.Index,
    moments: Arrays | None,
) -> _Score:
    rows = rows_named(layer.features, saved.feature_list, matrix.features)
    gain, offset = np.ones(len(rows)), np.zeros(len(rows))
    if moments is not None:
        mean, sd = moments
        rows = np.where(rows < 0, _by_symbol(layer.symbols, symbols, sd), rows)
        gain = layer.scorer.sd / sd[rows]
        offset = layer.scorer.mean - gain * mean[rows]
    if (rows >= 0).mean() < ENOUGH:
        fix = (
            "--genes, a table of its ids and their symbols"
            if moments
            else "--cohort-scaling, and --genes if the ids are no symbols"
        )
        raise InputError(
            f"{matrix.source} has {(rows >= 0).sum():,} of the model's {len(rows):,} genes: it has "
            f"{examples(matrix.features, 3)}, and lacks "
            f"{examples(np.array(layer.features)[rows < 0], 3)}. For another platform, give {fix}."
        )
    return _Score(
        by_sample.with_columns(rows.clip(0)), np.where(rows < 0, np.nan, gain), offset, layer.scorer
    )


def _by_symbol(wanted: list[str], symbols: pd.Index, sd: Floats) -> Counts:
    """Of several rows for one gene, the most variable."""
    order = np.argsort(-sd, kind="stable")
    names = symbols.str.upper()[order]
    first = ~names.duplicated()
    return np.asarray(
        np.append(order[first], -1)[names[first].get_indexer(pd.Index(wanted).str.upper())]
    )


def _astray(likeness: Floats, layer: Layer, method: str, matrix: Matrix) -> Any:
    """The samples that are unlike any in training. A cohort must lie closer than one sample."""
    (centre, reach), allowed = layer.likeness.T, np.array([SHIFT[method], SPREAD])
    gaps = likeness.T - centre
    if len(known := gaps[~np.isnan(gaps).any(axis=1)]):
        shift, spread = typical = np.median(known, axis=0)
        if (np.abs(typical) > allowed + reach / np.sqrt(len(known))).any():
            raise InputError(
                f"{matrix.source} is on another scale than the model's: its genes typically lie "
                f"{shift:+.2g} standard deviations from their training means, and stray "
                f"{np.exp(spread):.2g} times as far as they did. {SCALE_FIX}"
            )
    return (np.abs(gaps) > allowed + reach).any(axis=1)


def _finding(headline: Mapping[str, Any], words: pd.DataFrame, regions: int) -> str:
    uncalled = len(headline["no_call"])
    rest = f" The model cannot call {uncalled} of its {regions} regions." * bool(uncalled)
    if len(words) == 1:
        return (
            f"{words.index[0]}: {words.karyotype.iloc[0]}. Hyperdiploid: "
            f"{words.hyperdiploid.iloc[0]}.{rest}"
        )
    gains, losses = (headline["calls"].get(call, 0) for call in ("gain", "loss"))
    return (
        f"{len(words):,} samples have {gains:,} gains and {losses:,} losses, and "
        f"{headline['n_hyperdiploid']:,} are hyperdiploid.{rest}"
    )
