"""Where an input comes from: a path or a URL, with its name and hash for provenance."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import pyarrow as pa

from gepgpu.errors import GepgpuError, InputError, StorageError, writing

File = str | os.PathLike[str]

_URL = re.compile(r"([a-z][\w+.-]*::)*[a-z][\w+.-]+://", re.IGNORECASE)
_PASSWORD = re.compile(r"(?<=://)[^\s@/:]*(:(?!\d+/)[^\s@]*)?@")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"]*")


@dataclass(frozen=True)
class Source:
    """A file's path or a table's role, and a hash of it with the algorithm in front."""

    name: str
    hash: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, repr=False)
class Url(os.PathLike[str]):
    """Anything that fsspec opens. It prints without its password or its signed query."""

    url: str

    def __fspath__(self) -> str:
        return self.url

    def __repr__(self) -> str:
        return without_secrets(self.url)


def without_secrets(text: str) -> str:
    """
    >>> without_secrets("https://me:pass@host/a.tsv?signature=1 failed")
    'https://host/a.tsv failed'
    """
    return _QUERY.sub(r"\1", _PASSWORD.sub("", text))


def located(path: File) -> File:
    """Every reader's caller passes a path through this first."""
    return Url(path) if isinstance(path, str) and _URL.match(path) else path


def suffixes(path: File) -> list[str]:
    """In lower case."""
    return [suffix.lower() for suffix in PurePosixPath(str(path)).suffixes]


def filesystem(path: File) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it."""
    import fsspec

    try:
        system, inner = fsspec.url_to_fs(os.fspath(path))
    except (ImportError, ValueError) as error:
        raise InputError(f"{path} cannot be opened: {without_secrets(str(error))}.") from None
    return system, inner


def open_binary(path: File) -> BinaryIO:
    if not isinstance(path, Url):
        return Path(path).open("rb")
    system, inner = filesystem(path)
    file: BinaryIO = system.open(inner, "rb", block_size=2**22)
    return file


def sha256(path: File) -> str:
    digest = hashlib.sha256()
    with open_binary(path) as file:
        while block := file.read(2**18):
            digest.update(block)
    return f"sha256:{digest.hexdigest()}"


def file_source(path: File) -> Source:
    with reading(path):
        if Path(path).exists() and not Path(path).is_file():
            raise InputError(f"{path} is a folder or a pipe. Give the path of a file.")
        return Source(str(path), sha256(path))


@contextmanager
def reading(path: File) -> Iterator[None]:
    """Turn a failure to read into a message that names the file."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path.") from None
    except UnicodeError:
        raise InputError(
            f"{path} is not UTF-8 text. Save it as UTF-8 TSV or CSV, or as Parquet; "
            "a gzipped file's name must end in .gz."
        ) from None
    except Exception as error:
        if isinstance(error, GepgpuError):
            raise
        if not isinstance(error, OSError | pa.ArrowException) and not isinstance(path, Url):
            raise  # but each remote file system has errors of its own
        raise InputError(
            f"{path} cannot be read ({without_secrets(str(error))}). Check that it is whole, "
            "readable, and of the format that its name says."
        ) from None


@contextmanager
def writing_to(path: File) -> Iterator[None]:
    """As ``writing``, for what may be a URL."""
    with writing(path):
        try:
            yield
        except Exception as error:
            if isinstance(error, GepgpuError) or not isinstance(path, Url):
                raise
            raise StorageError(
                f"Cannot write to {path} ({without_secrets(str(error))}). "
                "Check the address and your credentials."
            ) from None
