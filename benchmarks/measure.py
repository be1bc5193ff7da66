"""Times, peak memory, and the machine that they were measured on."""

import multiprocessing
import platform
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path
from timeit import timeit

import numpy as np
import psutil

OUT = Path("bench-output")
REPEATS = 5
ONE_THREAD = {"backend": "cpu", "threads": 1}
TWO_THREADS = {"backend": "cpu", "threads": 2}


def in_turn(*calls, repeats=REPEATS):
    """The median seconds of each call, which is already warm. In turns, noise favours none."""
    return np.median([[timeit(call, number=1) for call in calls] for _ in range(repeats)], axis=0)


def peak_bytes(process="self"):
    """Unlike ``getrusage``, this does not inherit the parent's peak."""
    status = Path(f"/proc/{process}/status").read_text().partition("VmHWM:")[2]
    return 1024 * int(status.split()[0]) if status else 0


def in_new_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def command(*words):
    """The seconds of a whole gepgpu command, and the peak resident bytes of its own process."""
    start, peak = time.perf_counter(), 0
    program = [sys.executable, "-m", "gepgpu", *map(str, words)]
    with psutil.Popen(program, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, peak_bytes(process.pid))
            time.sleep(0.02)
    assert process.returncode == 0, program
    return time.perf_counter() - start, peak


def machine():
    from numpy._core._multiarray_umath import __cpu_features__ as features

    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.split(": ")[1] for line in lines if "model name" in line)
    vectors = next((name for name in ("AVX512F", "AVX2", "ASIMD") if features[name]), "no SIMD")
    commit = subprocess.getoutput("git describe --always --dirty 2>/dev/null") or "unknown"
    return (
        f"{next(names, platform.machine())}, {psutil.cpu_count()} cores, {vectors}; "
        f"Python {platform.python_version()}, {versions('numpy', 'numba', 'pandas', 'pyarrow')}; "
        f"commit {commit}"
    )


def versions(*packages):
    return ", ".join(f"{name} {metadata.version(name)}" for name in packages)


def row(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def header(*names, text=1):
    """The head of a Markdown table whose first ``text`` columns are not numbers."""
    return f"\n{row(*names)}\n|{'---|' * text}{'--:|' * (len(names) - text)}"


def duration(seconds):
    return f"{seconds:,.0f} s" if seconds >= 100 else f"{seconds:#.3g} s"
