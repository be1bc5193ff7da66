"""Folders that one run has to itself. The locks are the kernel's, so a killed run holds none."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from gepgpu.errors import InputError, writing
from gepgpu.io.source import File, Url, located

LOCK = ".gepgpu-lock"
_IN_USE = ".gepgpu-scratch"  # made only once the lock is held, and says that the folder is ours

_claimed: ContextVar[frozenset[Path]] = ContextVar("claimed", default=frozenset())


@contextmanager
def claiming(folder: File) -> Iterator[Path]:
    """Make a folder if need be, and keep other runs out. One made in vain is removed again."""
    if isinstance(url := located(folder), Url):
        raise InputError(f"{url} is a URL. Results need a local or mounted folder.")
    path = Path(url).resolve()
    if path in _claimed.get():
        yield path
        return
    lock, made = None, []
    try:
        with writing(folder):
            made = [parent for parent in (path, *path.parents) if not parent.exists()]
            path.mkdir(parents=True, exist_ok=True)
            lock = _try_lock(path)
        if lock is None:
            raise InputError(
                f"Another gepgpu run is writing to {folder}. Wait for it, or choose another --out."
            )
        token = _claimed.set(_claimed.get() | {path})
        try:
            yield path
        finally:
            _claimed.reset(token)
    finally:
        if lock is not None:
            with suppress(OSError):
                (path / LOCK).unlink()
            lock.release()
        with suppress(OSError):
            for parent in made:
                parent.rmdir()


class Scratch:
    """A temporary folder, which lasts until it is removed or this object is dropped.

    Making one removes those that killed runs left in the same place for the same purpose.

    Args:
        place: the folder to make it in. By default, the system's temporary one.
    """

    def __init__(self, place: File | None, purpose: str = "") -> None:
        parent = Path(tempfile.gettempdir() if place is None else place).resolve()
        prefix = f".gepgpu-scratch{purpose}-"
        with writing(parent):
            for other in parent.iterdir():
                if other.name.startswith(prefix):
                    _remove_if_abandoned(other)
            self.path = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
            locks: list[Any] = []
            self.remove = weakref.finalize(self, _remove, self.path, locks)
            locks.append(_try_lock(self.path))
            (self.path / _IN_USE).touch()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.remove()


def _try_lock(folder: Path) -> Any:
    from filelock import FileLock, Timeout

    lock = FileLock(folder / LOCK, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError):  # another user's, or just gone
        if not folder.is_symlink() and (folder / _IN_USE).exists() and (lock := _try_lock(folder)):
            _remove(folder, [lock])


def _remove(folder: Path, locks: list[Any]) -> None:
    for lock in locks:
        lock.release()  # first, since neither NFS nor Windows removes a file that is open
    with suppress(OSError):
        for entry in folder.iterdir():  # the mark goes last, in case this is interrupted
            if entry.is_dir():
                shutil.rmtree(entry, ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)
