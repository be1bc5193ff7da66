"""Cuts work into blocks from a memory budget, and runs them."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from threading import Lock
from typing import Any, Generic, TypeVar

from threadpoolctl import threadpool_limits

from gepgpu.engine.backend import choose_backend
from gepgpu.engine.kernels import Kernels
from gepgpu.engine.progress import progress
from gepgpu.errors import InputError, check_count

T = TypeVar("T")

MIN_ITEMS = 64  # a smaller block leaves vector lanes idle, so only memory may force one


@dataclass(frozen=True)
class Cost:
    """What one item of a job takes: working memory in bytes, and visits to a sample."""

    memory: float
    work: float


class Engine:
    """A back end, with the threads and the memory that it may use."""

    def __init__(
        self,
        *,
        backend: str = "auto",
        threads: int | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        if threads is not None:
            check_count("--threads", threads, 1)
        self.memory_limit = None if memory_limit is None else parse_bytes(memory_limit)
        self.kernels, self.reason = choose_backend(backend)
        self.threads = min(threads or available_cores(), self.kernels.max_threads)

    def block_size(self, items: int, cost: Cost) -> int:
        size = min(self.kernels.block_work / cost.work, -(-items // self.threads))
        size = min(max(size, MIN_ITEMS), max(self.kernels.block_bytes / cost.memory, 1))
        if self.memory_limit is not None:
            # Each thread has a block in hand, and one finished or waiting.
            needed = 2 * self.threads * cost.memory
            if needed > self.memory_limit:
                raise InputError(
                    f"--memory-limit is too small: this job needs {needed / 1e6:.2g}MB on "
                    f"{self.threads} threads. Raise it, or lower --threads."
                )
            size = min(size, self.memory_limit / needed)
        return int(size)

    def map(
        self, task: Callable[[Kernels, range], T], items: range, cost: Cost, label: str
    ) -> Iterator[T]:
        """Yield ``task(kernels, block)`` for consecutive blocks of ``items``, in order.

        A task fetches its own rows and returns something reduced. It depends on no other block,
        and is picklable, so that it can run anywhere and in any order.
        """
        size = self.block_size(len(items), cost)
        running: deque[tuple[int, Future[T]]] = deque()
        with threadpool_limits(1, "blas"), progress(label, len(items)) as advance:
            pool = ThreadPoolExecutor(self.threads, "gepgpu")
            try:
                for start in range(0, len(items), size):
                    block = items[start : start + size]
                    running.append((len(block), pool.submit(task, self.kernels, block)))
                    last = block.stop == items.stop
                    while running and (last or len(running) == 2 * self.threads):
                        done, future = running.popleft()
                        yield future.result()
                        advance(done)
            finally:
                pool.shutdown(cancel_futures=True)

    def run(self, task: Callable[[Kernels], T]) -> T:
        """Run one small task."""
        return task(self.kernels)


class Shared(Generic[T]):
    """Data that every block needs, uploaded once by whichever process first asks for it."""

    def __init__(self, upload: Callable[[Kernels], T]) -> None:
        self._upload = upload
        self._uploaded: list[T] = []
        self._lock = Lock()

    def on(self, kernels: Kernels) -> T:
        with self._lock:
            if not self._uploaded:
                self._uploaded.append(self._upload(kernels))
        return self._uploaded[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Shared, (self._upload,)


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # respects a batch system's allocation
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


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
