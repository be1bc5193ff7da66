"""A running R, so that its calls can take turns with ours, warm and without the start-up."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager

import numpy as np


@contextmanager
def r_session(package, **tables):
    """Give a function from an R expression to its numbers. Each table is a data frame there."""
    if not shutil.which("R"):
        raise ModuleNotFoundError(name="R")
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": environment}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(["R", "--no-echo", "--vanilla"], **pipes) as process,
    ):

        def evaluate(code):
            quiet = f"invisible(capture.output(answer <- suppressMessages({{{code}}})))"
            show = 'cat(sprintf("%.17g", as.numeric(answer)), "\\n")'
            print(f"{quiet}; {show}", file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                raise RuntimeError(f"R stopped at: {code}")
            return np.array(line.replace("NA", "nan").split(), float)

        if not evaluate(f"set.seed(1); require({package}, quietly = TRUE)")[0]:
            raise ModuleNotFoundError(name=f"R's {package}")
        version = evaluate(f"unlist(packageVersion('{package}'))")
        evaluate.name = f"R {package} {'.'.join(f'{part:.0f}' for part in version)}"
        for name, table in tables.items():
            table.to_csv(f"{folder}/{name}.csv")
            evaluate(f'{name} <- read.csv("{folder}/{name}.csv", row.names = 1); 0')
        yield evaluate
