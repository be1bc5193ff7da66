"""From NanoString RCC files to normalised counts, and to a signature's scores on that platform."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gepgpu.errors import InputError, check_choice, examples
from gepgpu.instruments.files import flags, sample_files
from gepgpu.instruments.transfer import Transfer, applied, calibrated
from gepgpu.io.rcc import read_rcc
from gepgpu.io.source import File
from gepgpu.matrix.load import MatrixLike
from gepgpu.report.instruments import nanostring_page
from gepgpu.result import Result
from gepgpu.run import Run
from gepgpu.signature.definition import MAS5, Reference
from gepgpu.signature.load import SignatureLike, load_several, load_signature


def nanostring(
    *,
    rcc: File | Sequence[File],
    housekeepers: SignatureLike | None = None,
    signature: SignatureLike | None = None,
    arrays: MatrixLike = None,
    array_scores: pd.DataFrame | File | None = None,
    array_cutoff: float | None = None,
    scale: str | None = None,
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
    """Normalise lanes and flag poor ones. With a signature, score them, or calibrate it for them.

    Args:
        rcc: RCC files, or folders of them. Each one's name is its sample's id.
        housekeepers: the genes to normalise by. By default, the code set's.
        signature: as for ``score``. One that was calibrated brings its own reference and cutoff.
        arrays: the same samples on arrays, to calibrate it against.
        array_scores: or just their scores.tsv.
        array_cutoff, scale, genes, transform: for those, as ``score`` takes them.

    The other options are those of ``scan``.

    Returns:
        A result whose table has the normalised log2 counts. It has "counts" and "qc" too; and
        after a calibration, the ``signature``.
    """
    calibrating = arrays is not None or array_scores is not None
    options = {key: value for key, value in locals().items() if key != "calibrating"}
    with Run(
        "nanostring",
        options,
        ["expression.tsv", "counts.tsv", "qc.tsv", *["signature.json"] * calibrating],
    ) as run:
        if calibrating and signature is None:
            raise InputError("Name the --signature to calibrate, such as GEP5.")
        check_choice("--scale", scale or MAS5, [MAS5])
        samples, paths, _ = sample_files(rcc, "RCC", run)
        counts, lanes = _read(samples, paths)
        loaded = None if signature is None else load_several(signature)[0]
        saved = None if loaded is None or calibrating else loaded[0].reference
        if saved and housekeepers is not None:
            raise InputError("That signature has its own housekeepers. Leave out --housekeepers.")
        kinds = counts.index.get_level_values(0)
        measured = (
            counts[kinds.str.match("Endogenous|Housekeeping")].droplevel(0).rename_axis("gene")
        )
        names = saved.housekeepers if saved else _housekeepers(housekeepers, counts)
        if absent := [name for name in names if name not in measured.index]:
            raise InputError(
                f"The lanes lack the housekeepers {examples(absent)}. They have "
                f"{examples(measured.index)}."
            )
        if "Positive" not in kinds:
            raise InputError(f"{paths[0]} has no positive controls.")

        positive = _geometric(counts.loc["Positive"])
        housekeeping = _geometric(measured.loc[list(names)])
        first = (saved.positive if saved else positive.mean()) / positive
        reference = saved or Reference(
            names, float(positive.mean()), float((first * housekeeping).mean())
        )
        second = reference.housekeeping / (first * housekeeping)
        expression = np.log2(measured.clip(1) * first * second).round(6)
        qc = _quality(counts, lanes, first, second)
        flagged = qc.index[qc["flags"] != ""]
        transfer = Transfer({}, {}, "", None)
        if loaded is not None:
            transfer = (
                calibrated(loaded, expression, reference, run)
                if calibrating
                else applied(loaded, expression, run)
            )
        headline = {
            "n_genes": len(expression),
            "flagged": flagged,
            "reference": reference._asdict(),
            **transfer.headline,
            "samples_used": len(samples),
        }
        finding = (
            f"{len(samples):,} lane{'s' * (len(samples) > 1)} of {len(expression):,} genes; "
            f"flagged: {examples(flagged) or 'none'}.{transfer.finding}"
        )
        tables = {
            "expression": expression,
            "counts": measured.astype(np.int64),
            "qc": qc,
            **transfer.tables,
        }
        return run.finish(finding, headline, tables, nanostring_page, signature=transfer.signature)


def _read(samples: pd.Index, paths: list[File]) -> tuple[pd.DataFrame, pd.DataFrame]:
    lanes = list(map(read_rcc, paths))
    probes = lanes[0].counts.index
    for lane, path in zip(lanes, paths, strict=True):
        if len(odd := probes.symmetric_difference(lane.counts.index)):
            raise InputError(
                f"{path} and {paths[0]} are of different code sets: just one has "
                f"{examples(odd.get_level_values(1))}. Normalise each set by itself."
            )
    counts = pd.DataFrame(
        {name: lane.counts.reindex(probes) for name, lane in zip(samples, lanes, strict=True)}
    )
    return counts, pd.DataFrame([lane.attributes for lane in lanes], samples)


def _housekeepers(given: SignatureLike | None, counts: pd.DataFrame) -> tuple[str, ...]:
    if given is not None:
        return load_signature(given, "--housekeepers")[0].features
    if not (own := tuple(name for kind, name in counts.index if kind == "Housekeeping")):
        raise InputError("This code set marks no housekeepers. Name some with --housekeepers.")
    return own


def _geometric(counts: pd.DataFrame) -> pd.Series:
    return np.exp(np.log(counts.clip(1)).mean())


def _quality(
    counts: pd.DataFrame, lanes: pd.DataFrame, first: pd.Series, second: pd.Series
) -> pd.DataFrame:
    positives = counts.loc["Positive"]
    negatives = counts[counts.index.get_level_values(0) == "Negative"]
    amounts = pd.to_numeric(
        positives.index.str.extract(r"\(([\d.]+)\)")[0], errors="coerce"
    ).set_axis(positives.index)
    ladder = amounts[amounts >= 0.5]  # POS_F lies below the limit of detection
    with np.errstate(all="ignore"):
        linearity = (
            np.log2(positives.loc[ladder.index].clip(1)).corrwith(np.log2(ladder)) ** 2
            if len(ladder) > 2
            else np.nan
        )
    columns = {
        "fields_counted": lanes.FovCounted / lanes.FovCount,
        "binding_density": lanes.BindingDensity,
        "linearity": linearity,
        "pos_e": positives[positives.index.str.startswith("POS_E")].mean(),
        "detection_limit": negatives.mean() + 2 * negatives.std(),
        "positive_factor": first,
        "housekeeping_factor": second,
    }
    qc = pd.DataFrame(columns, lanes.index)
    tests = {
        "fields counted": qc.fields_counted < 0.75,
        "binding density": (qc.binding_density < 0.1) | (qc.binding_density > 2.25),
        "linearity": ~(qc.linearity >= 0.95) & (len(ladder) > 2),
        "limit of detection": qc.pos_e < qc.detection_limit,
        "positive factor": ~first.between(0.3, 3),
        "housekeeping factor": ~second.between(0.1, 10),
    }
    return qc.assign(flags=flags(tests))
