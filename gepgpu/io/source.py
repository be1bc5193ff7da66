"""Where an input came from, for messages and provenance."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from gepgpu.errors import InputError

File = str | os.PathLike[str]


@dataclass(frozen=True)
class Source:
    """A file's path or a table's role, and a hash of it with the algorithm in front."""

    name: str
    hash: str

    def __str__(self) -> str:
        return self.name


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def file_source(path: File) -> Source:
    with reading(path):
        if Path(path).exists() and not Path(path).is_file():
            raise InputError(f"{path} is a folder or a pipe. Give the path of a file.")
        return Source(str(path), sha256(Path(path)))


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
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"{path} cannot be read ({error}). Check that it is whole, readable, "
            "and of the format that its name says."
        ) from None
