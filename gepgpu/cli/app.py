"""The ``gepgpu`` program."""

import logging
import sys
from typing import Annotated

import typer

from gepgpu.cli import analyses
from gepgpu.cli.options import Backend, Out, Threads
from gepgpu.engine.doctor import doctor
from gepgpu.errors import GepgpuError
from gepgpu.example.demo import demo
from gepgpu.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command("scan")(analyses.scan_command)
app.command("challenge", cls=analyses.TwoFilesToValidate)(analyses.challenge_command)
app.command("correlate")(analyses.correlate_command)


@app.command("demo")
def demo_command(*, out: Out, backend: Backend = "auto", threads: Threads = None) -> None:
    """Run every analysis on bundled real data."""
    demo(out=out, backend=backend, threads=threads)


@app.command("doctor")
def doctor_command() -> None:
    """Say whether the GPU can be used, and if not, how to fix it."""
    typer.echo(doctor())


@app.callback(invoke_without_command=True)
def overview(
    *, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """Gene expression profiling of cancer cohorts, on CUDA or on the CPU."""
    if version:
        typer.echo(f"gepgpu {__version__}")
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("gepgpu").setLevel(logging.INFO)
    try:
        app(arguments, prog_name="gepgpu")
    except GepgpuError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
