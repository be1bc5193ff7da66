"""The commands for raw files."""

from typing import Annotated, Any

import typer

from gepgpu.cli.options import ANALYSIS, INPUT, Symbols, Transform, option
from gepgpu.cli.running import analysis

CALIBRATION = "Calibration"
Files = Annotated[list[str] | None, typer.Argument(help="Files, or folders of them.")]


@analysis("mas5")
def mas5_command(
    files: Files = None,
    *,
    cel: Annotated[
        list[str] | None, option(INPUT, "The same as FILES. Repeatable.", "FILE")
    ] = None,
    cdf: Annotated[str, option(INPUT, "The chip's definition.", "FILE")],
    target: Annotated[float, option(ANALYSIS, "Each array's trimmed mean.", "X")] = 500,
    present: Annotated[float, option(ANALYSIS, "Present is below this p.", "P")] = 0.04,
    marginal: Annotated[float, option(ANALYSIS, "Marginal is below this p.", "P")] = 0.06,
) -> dict[str, Any]:
    """Turn Affymetrix CEL files into MAS5 signals, detection calls and chip QC."""
    return {"files": None, "cel": [*(files or []), *(cel or [])]}


@analysis("nanostring")
def nanostring_command(
    files: Files = None,
    *,
    rcc: Annotated[
        list[str] | None, option(INPUT, "The same as FILES. Repeatable.", "FILE")
    ] = None,
    housekeepers: Annotated[
        str | None, option(INPUT, "A,B,C or a list. By default, the code set's.", "GENES")
    ] = None,
    signature: Annotated[str | None, option(INPUT, "To calibrate, or to score by.", "FILE")] = None,
    arrays: Annotated[
        str | None, option(CALIBRATION, "The same samples' array expression.", "FILE")
    ] = None,
    array_scores: Annotated[
        str | None, option(CALIBRATION, "Or just their scores.tsv.", "FILE")
    ] = None,
    array_cutoff: Annotated[
        float | None, option(CALIBRATION, "High risk on the arrays is above this.", "X")
    ] = None,
    scale: Annotated[
        str | None, option(CALIBRATION, "mas5, to take the published cutoff.", "NAME")
    ] = None,
    genes: Symbols = None,
    transform: Transform = None,
) -> dict[str, Any]:
    """Turn NanoString RCC files into normalised counts, and calibrate a signature for them."""
    return {"files": None, "rcc": [*(files or []), *(rcc or [])]}
