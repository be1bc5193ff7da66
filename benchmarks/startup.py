"""Small jobs, from the shell to the report

The demo's inputs, with the kernels already compiled.
"""

import tempfile
from functools import partial
from importlib.resources import files

from benchmarks import measure
from benchmarks.measure import header, row

DATA = files("gepgpu.example") / "data"
BREAST = (
    "--expression",
    DATA / "breast_expression.tsv.gz",
    "--clinical",
    DATA / "breast_clinical.tsv",
)
ENDOMETRIAL = (
    *("--expression", DATA / "endometrial_expression.tsv.gz"),
    *("--copy-number", DATA / "endometrial_copy_number.tsv.gz"),
)


def lines():
    yield header("Command", "Time")
    with tempfile.TemporaryDirectory() as folder:
        for name, words in {
            "`--help`": ["--help"],
            "`scan`, 76 x 198": ["scan", *BREAST, "--out", f"{folder}/a"],
            "`compare`, 76 x 198": ["compare", *BREAST, "--group", "er", "--out", f"{folder}/b"],
            "`correlate`, 26,462 x 95": ["correlate", *ENDOMETRIAL, "--out", f"{folder}/c"],
        }.items():
            (call := partial(measure.command, *words))()
            yield row(name, f"{measure.in_turn(call)[0]:.2f} s")
