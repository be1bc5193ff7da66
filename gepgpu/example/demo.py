"""Every analysis on bundled real data, shown as the commands that a user would type."""

import shlex
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

import pandas as pd

from gepgpu.clinical.model import model
from gepgpu.clinical.tree import tree
from gepgpu.cohort import Cohort
from gepgpu.copy_number.correlate import correlate
from gepgpu.engine.engine import Engine
from gepgpu.io.output import check_folder, publishing
from gepgpu.io.source import File
from gepgpu.result import REPORT, SUMMARY, Result
from gepgpu.survival.challenge import challenge
from gepgpu.survival.cutpoint import cutpoint
from gepgpu.survival.discover import discover
from gepgpu.survival.scan import scan
from gepgpu.survival.score import score

SIGNATURE_SIZE = 5
SAVED = {"discover": ["signature.json"], "tree": ["tree.json"]}


def demo(*, out: File, backend: str = "auto", threads: int | None = None) -> dict[str, Result]:
    """Write the example inputs and each analysis's results under ``out``, printing as it goes."""
    folder = Path(out)
    inputs, chosen = folder / "inputs", folder / "signature"
    with Engine(folder, backend=backend, threads=threads):
        pass  # it refuses bad options before anything is written
    for name in "scan", "challenge", "discover", "score", "cutpoint", "model", "tree", "correlate":
        check_folder(folder / name, [SUMMARY, REPORT, *SAVED.get(name, [])])
    with publishing(inputs) as staging:
        for file in (files("gepgpu.example") / "data").iterdir():
            (staging / file.name).write_bytes(file.read_bytes())
    shared = ({} if backend == "auto" else {"backend": backend}) | {"threads": threads}
    results = {}

    def run(about: str, analysis: Callable[..., Result], **flags: Any) -> Result:
        name = analysis.__name__
        flags = {
            k: v for k, v in (flags | shared | {"out": folder / name}).items() if v is not None
        }
        print(f"# {about}\n$ {_command(name, flags)}", flush=True)
        cohort = Cohort(flags.pop("expression", None), flags.pop("clinical", None))
        results[name] = analysis(cohort, **flags)
        print(f"{results[name]}\nReport: {folder / name / REPORT}\n", flush=True)
        return results[name]

    breast = {
        "expression": inputs / "breast_expression.tsv.gz",
        "clinical": inputs / "breast_clinical.tsv",
    }
    about = "Which of 76 genes predict distant metastasis in 198 breast tumours (GSE7390)?"
    genes = run(about, scan, **breast, permutations=10_000).table

    # As GEP5 was drawn from GEP70: the five smallest p-values, each with its direction.
    directions = pd.DataFrame({"direction": (genes.coef > 0).map({True: "up", False: "down"})})
    with publishing(chosen) as staging:
        directions.head(SIGNATURE_SIZE).to_csv(staging / "signature.tsv", sep="\t")
        directions.sort_index().to_csv(staging / "pool.tsv", sep="\t")
        header, *patients = breast["clinical"].read_bytes().splitlines(keepends=True)
        for name, half in ("training", patients[::2]), ("validation", patients[1::2]):
            (staging / f"{name}.tsv").write_bytes(b"".join([header, *half]))
    run(
        "Do the five best genes make the best quintuplet? Score them all.",
        challenge,
        **breast,
        signature=chosen / "signature.tsv",
        pool=chosen / "pool.tsv",
        exhaustive=True,
        chosen_here=True,
    )
    run(
        "Build a signature on every other patient. How would it do on patients it never saw?",
        discover,
        expression=breast["expression"],
        clinical=chosen / "training.tsv",
    )
    run(
        "Freeze it, and score the other half.",
        score,
        expression=breast["expression"],
        clinical=chosen / "validation.tsv",
        signature=folder / "discover/signature.json",
    )
    run(
        "Which tumour size best divides the patients, and is that more than chance?",
        cutpoint,
        clinical=breast["clinical"],
        marker="size",
    )
    run(
        "In the other half, does the signature add to what the clinic knows?",
        model,
        clinical=chosen / "validation.tsv",
        scores=folder / "score/scores.tsv",
        covariate="size>2,er,score",
    )
    run(
        "Do the clinical variables alone give risk groups?",
        tree,
        clinical=breast["clinical"],
        covariate="age,size,grade,er",
    )
    run(
        "Which genes follow DNA copy number in 95 endometrial tumours (CPTAC)?",
        correlate,
        expression=inputs / "endometrial_expression.tsv.gz",
        copy_number=inputs / "endometrial_copy_number.tsv.gz",
        genes=inputs / "endometrial_genes.tsv.gz",
        genome="hg38",
        all_pairs=True,
        min_r=0.6,
    )
    print(f"The inputs are in {inputs}, with their credits in README.md.")
    return results


def _command(name: str, flags: dict[str, Any]) -> str:
    words = ["gepgpu", name]
    for flag, value in flags.items():
        words += ["--" + flag.replace("_", "-"), *([] if value is True else [str(value)])]
    return shlex.join(words)
