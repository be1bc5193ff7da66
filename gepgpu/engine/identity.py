"""Hashes that say whether two processes run the same code, and the same task."""

import pickle
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import xxhash

import cpu_fallback
from gepgpu.engine.task import Data
from gepgpu.version import __version__


@cache
def software() -> str:
    """All that decides a task's result. NumPy may change its random streams in a release."""
    digest = xxhash.xxh3_64()
    for package in Path(__file__).parents[1], Path(cpu_fallback.__file__).parent:
        for path in sorted(package.rglob("*.*"), key=Path.as_posix):
            if path.suffix in (".py", ".cu", ".cuh"):
                digest.update(path.read_text(encoding="utf-8").encode())
    python, numpy = sys.version_info, np.__version__.split(".")
    return (
        f"gepgpu {__version__} (source {digest.hexdigest()}), "
        f"Python {python.major}.{python.minor}, NumPy {numpy[0]}.{numpy[1]}"
    )


def fingerprint(task: object) -> str | None:
    """A hash of every field, down to the digests of its data. None while one is unknown."""
    digest = xxhash.xxh3_128()
    hasher = _Hasher(SimpleNamespace(write=digest.update))
    hasher.fast = True  # or equal values would hash apart by whether they are one object
    hasher.dump(task)
    return digest.hexdigest() if hasher.known else None


class _Hasher(pickle.Pickler):
    known = True

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Data):
            self.known &= value.digest is not None
            return str, (value.digest,)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            content = xxhash.xxh3_128_hexdigest(value.tobytes())
            return str, (value.dtype.str, value.shape, content)
        return NotImplemented
