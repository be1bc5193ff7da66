"""Copy-number-sensitive genes (Zhou et al. 2012, Blood)."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cpu_fallback.contract import TIE
from gepgpu.cohort import Cohort
from gepgpu.copy_number.all_pairs import correlate_all
from gepgpu.copy_number.correlation import METHODS, Method, correlation_p
from gepgpu.copy_number.distinct import DistinctLoci
from gepgpu.copy_number.extremes import limit_extremes
from gepgpu.copy_number.own_locus import Pairs, fdr_curve, observed_r, own_loci
from gepgpu.copy_number.pairing import NO_LOCUS, Pairing, PairingOptions, pair
from gepgpu.engine.permutations import MAX_PERMUTATIONS, Permutations
from gepgpu.engine.shelves import Access, Feed
from gepgpu.errors import InputError, check_choice, check_count, check_fraction, examples
from gepgpu.genome.positions import GenomeAxis
from gepgpu.io.source import File
from gepgpu.matrix.load import MatrixLike
from gepgpu.matrix.scale import on_log_scale
from gepgpu.report.correlate import correlate_page
from gepgpu.result import Result
from gepgpu.run import Run

PAPER_CUTOFF = 0.35
PAIR_PERMUTATIONS = 20
GRID = np.arange(-100, 101) / 100  # the cutoffs of fdr.tsv
DIGITS = 12  # values of r that agree this far are one cutoff


def correlate(
    cohort: Cohort,
    *,
    copy_number: MatrixLike | Cohort,
    genes: pd.DataFrame | File | None = None,
    loci: pd.DataFrame | File | None = None,
    genome: str | None = None,
    max_distance: int = 10_000_000,
    samples_in: str | None = None,
    clip: float | None = None,
    method: str = "pearson",
    permutations: int = 1000,
    fdr: float = 0.05,
    cutoff: float | None = None,
    all_pairs: bool = False,
    min_r: float = 0.5,
    pair_permutations: int | None = None,
    transform: str | None = None,
    seed: int = 0,
    backend: str = "auto",
    threads: int | None = None,
    memory_limit: int | str | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    out: File | None = None,
) -> Result:
    """Correlate each gene with the copy number at its own locus, and find the sensitive genes.

    Args:
        copy_number: loci x samples, in any form that ``Cohort`` takes, or SEG segments. To
            give an array its ids, wrap it in a ``Cohort``.
        genes: each feature's chromosome, start and end, or its cytoband.
        loci: the same for the rows of a copy-number matrix.
        genome: "hg18", "hg19" or "hg38". It checks positions, and places cytobands.
        max_distance: the furthest, in bases, that a gene's nearest locus may be.
        samples_in: "columns" or "rows" of the expression matrix, where the ids cannot tell.
        clip: limit copy number to plus and minus this. Else log ratios below -10 are missing.
        method: "pearson" or "spearman".
        permutations: of the samples, for the FDR. With 0 there is no FDR.
        fdr: the cutoff is the lowest observed r with at most this FDR.
        cutoff: a fixed cutoff instead, such as the paper's 0.35. Its FDR is reported.
        all_pairs: also correlate every gene with every locus. See ``result.read("pairs")``.
        min_r: the smallest absolute r of a hit.
        pair_permutations: for the FDR of the hits. By default 20, or ``permutations`` if fewer.

    The other options are those of ``scan``. ``transform`` applies to expression only.

    Returns:
        A result whose table has the columns locus, n, r, p, fdr, sensitive and status, and whose
        summary has cutoff and n_sensitive.
    """
    with Run("correlate", locals(), _outputs(all_pairs=all_pairs)) as run:
        check_choice("--method", method, METHODS)
        check_count("--permutations", permutations, 0, MAX_PERMUTATIONS)
        if pair_permutations is None:
            pair_permutations = min(permutations, PAIR_PERMUTATIONS)
        check_count("--pair-permutations", pair_permutations, 0, MAX_PERMUTATIONS)
        for flag, value in ("--fdr", fdr), ("--min-r", min_r), ("--cutoff", cutoff):
            if value is not None:
                check_fraction(flag, value)

        options = PairingOptions(copy_number, genes, loci, genome, max_distance, samples_in)
        pairing = pair(cohort, options, run)
        pairing = replace(
            pairing,
            expression=on_log_scale(run.ready(pairing.expression), transform, run.engine),
            copy_number=limit_extremes(run.ready(pairing.copy_number), clip, run),
        )
        if not all_pairs and (pairing.own == NO_LOCUS).all():
            raise InputError(
                f"No gene has a locus. {pairing.expression.source} has "
                f"{examples(pairing.expression.features, 3)}; {pairing.copy_number.source} has "
                f"{examples(pairing.copy_number.features, 3)}. Name the rows alike, or give "
                "--genes and --loci with positions on the same chromosomes."
            )
        how = Method.named(method, pairing.expression, pairing.copy_number)
        shuffles = Permutations(permutations, len(pairing.expression.samples), seed)
        axis = GenomeAxis.spanning(pd.concat([pairing.genes, pairing.loci]), genome)

        everything, own = None, pairing.own[pairing.own != NO_LOCUS]
        if all_pairs:  # first, since it may be refused as too large
            distinct = DistinctLoci.of(how.view(pairing.copy_number), run.engine)
            fewer = replace(shuffles, count=pair_permutations)
            everything = correlate_all(pairing, distinct, how, min_r, fewer, axis, run)
            feed, places = distinct.feed, distinct.groups[own]
        else:
            feed, places = own_loci(how.view(pairing.copy_number), own)
        expression = Feed(how.view(pairing.expression), Access.AGAIN)
        pairs = Pairs(expression, feed, np.flatnonzero(pairing.own != NO_LOCUS), places, how.ranked)
        headline, tables = _sensitive_genes(pairing, pairs, how, shuffles, fdr, cutoff, run)
        if everything:
            headline |= everything.headline
            tables["pairs_fdr"] = everything.curve
        headline["samples_used"] = shuffles.samples
        page = partial(correlate_page, axis=axis, pair_map=everything.map if everything else None)
        spooled = {"pairs": everything.spooled} if everything else {}
        return run.finish(_finding(headline, min_r, permutations), headline, tables, page, spooled)


def _outputs(*, all_pairs: bool) -> list[str]:
    return ["genes.tsv", "fdr.tsv", *(["pairs.parquet", "pairs_fdr.tsv"] if all_pairs else [])]


def _sensitive_genes(
    pairing: Pairing,
    pairs: Pairs,
    method: Method,
    permutations: Permutations,
    level: float,
    cutoff: float | None,
    run: Run,
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    own, placed = pairing.own, pairs.genes
    r, n = np.full(len(own), np.nan), np.zeros(len(own), np.int64)
    r[placed], n[placed] = observed_r(run.engine, pairs)
    status = np.select(
        [own == NO_LOCUS, n == 0, n < method.min_samples, np.isnan(r)],
        ["no_locus", "missing", "too_few_samples", "constant"],
        "ok",
    )
    r[status != "ok"] = np.nan
    tested = np.flatnonzero(status == "ok")

    # Only a positive r is a candidate: a gain raises expression.
    rounded = r.round(DIGITS)
    candidates, which = np.unique(rounded[r > TIE], return_inverse=True)
    cutoffs = np.unique(np.concatenate([GRID, candidates, [cutoff or PAPER_CUTOFF]]))
    pairs = replace(pairs, genes=tested, loci=pairs.loci[status[placed] == "ok"])
    curve = fdr_curve(run.engine, pairs, r[tested], cutoffs, permutations)
    rates = curve.fdr.to_numpy()[np.searchsorted(cutoffs, candidates)]
    if cutoff is None and (rates <= level).any():
        cutoff = float(candidates[rates <= level][0])
    # A gene's own FDR is the lowest of any cutoff that would include it.
    gene_fdr = np.where(np.isnan(r) | (permutations.count == 0), np.nan, 1.0)
    gene_fdr[r > TIE] = np.minimum.accumulate(rates)[which]
    sensitive = r >= (np.inf if cutoff is None else cutoff - TIE)

    columns = {
        "locus": np.array([*pairing.copy_number.features.tolist(), None], object)[own],
        "n": n,
        "r": r,
        "p": correlation_p(r, n),
        "fdr": gene_fdr,
        "sensitive": sensitive,
        "status": status.astype(object),
    }
    if (known := pairing.genes.chromosome != "").any():
        columns["chromosome"] = pairing.genes.chromosome.where(known).to_numpy()
        columns |= {
            end: pairing.genes[end].round().astype("Int64").array for end in ("start", "end")
        }
    table = run.by_feature(pairing.expression, columns).iloc[
        np.argsort(-r.round(10), kind="stable")
    ]
    headline = {
        "cutoff": cutoff,
        "n_sensitive": sensitive.sum(),
        "fdr": None if cutoff is None else curve.fdr[cutoff],
        "n_features": len(table),
        "n_tested": len(tested),
        "paper_cutoff": {
            "cutoff": PAPER_CUTOFF,
            "n_sensitive": curve.observed[PAPER_CUTOFF],
            "fdr": curve.fdr[PAPER_CUTOFF],
        },
        "matched_by": pairing.matched_by,
        "statuses": table.status.value_counts(),
    }
    return headline, {"genes": table, "fdr": curve.loc[GRID]}


def _finding(headline: Mapping[str, Any], min_r: float, permutations: int) -> str:
    def rate(fdr: float) -> str:
        return "" if np.isnan(fdr) else f" (FDR {fdr:.2g})"

    cutoff, paper = headline["cutoff"], headline["paper_cutoff"]
    text = (
        f"{headline['n_sensitive']:,} of {headline['n_tested']:,} genes tested follow the copy "
        "number of their own locus"
    )
    if cutoff is None and not permutations:
        text = (
            f"{headline['n_tested']:,} genes were correlated, with no permutations to set a cutoff."
        )
    elif cutoff is None:
        text += ": no cutoff on r meets the FDR."
    else:
        text += f", at a cutoff of r = {cutoff:.3f}{rate(headline['fdr'])}."
    if cutoff != PAPER_CUTOFF and paper["n_sensitive"]:
        text += f" A fixed {PAPER_CUTOFF} gives {paper['n_sensitive']:,}{rate(paper['fdr'])}."
    if "n_hits" in headline:
        text += (
            f" Of all {headline['n_pairs']:,} gene-locus pairs, {headline['n_hits']:,} reach "
            f"|r| = {min_r:g}{rate(headline['pairs_fdr'])}."
        )
    return text
