"""What every analysis's command does with its flags."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import typer

from gepgpu.cohort import Cohort
from gepgpu.io.folders import Scratch, claiming
from gepgpu.result import REPORT, Result


def run_analysis(
    analysis: Callable[..., Result], *, expression: str | None, clinical: str | None, **options: Any
) -> None:
    options = {name: value for name, value in options.items() if value is not None}
    # The folder is claimed first, since reading a large matrix takes long and needs room there.
    with claiming(options["out"]) as folder, Scratch(folder) as scratch:
        cohort = Cohort(
            expression,
            clinical,
            memory_limit=options.get("memory_limit"),
            stream="workers" in options or "scheduler" in options,
            scratch=scratch,
        )
        run_without_cohort(partial(analysis, cohort), **options)


def run_without_cohort(analysis: Callable[..., Result], **options: Any) -> None:
    typer.echo(analysis(**{name: value for name, value in options.items() if value is not None}))
    typer.echo(f"Report: {Path(options['out'], REPORT)}")
