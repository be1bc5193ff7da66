"""The cores and memory that this process may use."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from gepgpu.errors import InputError

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def available_cores() -> int:
    """Within a batch system's allocation, and a container's quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min([cores, *(math.ceil(quota / period) for quota, period in _limits("cpu.max"))])


def available_memory() -> int:
    """The machine's memory, or the lower limit of a container or a batch job."""
    limits = [*_limits("memory.max"), *_limits("memory.limit_in_bytes")]
    return min([int(psutil.virtual_memory().total), *(limit for (limit,) in limits)])


def memory_budget(limit: int | str | None, processes: int = 1) -> int:
    """``--memory-limit`` in bytes. By default the processes share half of what there is."""
    return available_memory() // (2 * processes) if limit is None else parse_bytes(limit)


def parse_bytes(size: int | str) -> int:
    """Read a size.

    >>> parse_bytes("256MB"), parse_bytes("1.5 GiB")
    (256000000, 1610612736)
    """
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if not match:
        raise InputError(f"--memory-limit must be a size such as 256MB or 4GB, not {size!r}.")
    power = " kmgt".index(match[2] or " ")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def _limits(name: str) -> Iterator[list[int]]:
    """The numbers in this file of our cgroups and their parents. Slurm sets them on a parent."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []:
        _, controllers, group = line.split(":", 2)
        own = Path(group.lstrip("/"))
        for folder in own, *own.parents:
            with suppress(OSError, ValueError):  # absent, or "max"
                yield list(map(int, (CGROUPS / controllers / folder / name).read_text().split()))
