"""Writing results: whole or not at all, and never over a file that gepgpu did not write."""

import json
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from gepgpu.errors import InputError, examples
from gepgpu.io.source import File, sha256

MANIFEST = ".gepgpu-files.json"  # the hash of each file of the last run
MANIFEST_VERSION = 1
_FORMULA = r"^(?=[=+\-@\t\r])"


def write_tsv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    flat = table.reset_index()
    for name in flat.columns:
        if flat[name].dtype.kind == "O":
            flat[name] = flat[name].astype("string").str.replace(_FORMULA, "'", regex=True)
    flat.to_csv(path, sep="\t", index=False, na_rep="NA", lineterminator="\n")


@contextmanager
def writing(folder: File) -> Iterator[None]:
    """Turn a failure to write into a message that names the folder."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder} ({error.strerror or error}). "
            "Free some space or fix its permissions, or choose another --out."
        ) from None


def scratch_folder(near: File | None) -> tempfile.TemporaryDirectory[str]:
    """A temporary folder on the same disk as ``near``, which need not exist yet."""
    if near is None:
        return tempfile.TemporaryDirectory(prefix="gepgpu-")
    with writing(near):
        path = Path(near).resolve()
        existing = next(folder for folder in (path, *path.parents) if folder.exists())
        return tempfile.TemporaryDirectory(prefix=".gepgpu-", dir=existing)


def check_folder(folder: File, names: Collection[str]) -> list[str]:
    """Refuse a folder where ``names`` cannot be written. Return the last run's files in it."""
    path = Path(folder)
    with writing(folder), scratch_folder(folder):
        written = _read_manifest(path)
        present = [file for file in path.glob("*") if file.name in {*names, *written}]
        foreign = [
            file.name
            for file in present
            if file.is_symlink() or not file.is_file() or written.get(file.name) != sha256(file)
        ]
    if foreign:
        raise InputError(
            f"{folder} holds {examples(sorted(foreign))}, which gepgpu did not write or which "
            "changed since. Move that away, or choose another --out."
        )
    return [file.name for file in present]


@contextmanager
def publishing(folder: File) -> Iterator[Path]:
    """Give an empty folder, whose files replace the last run's in ``folder`` if all goes well."""
    target = Path(folder).resolve()
    with writing(folder), scratch_folder(folder) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        yield new
        hashes = {file.name: sha256(file) for file in sorted(new.iterdir())}
        manifest = {"version": MANIFEST_VERSION, "files": hashes}
        (new / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            new.rename(target)
            return
        stale = check_folder(folder, hashes) + [MANIFEST] * (target / MANIFEST).exists()
        old.mkdir()
        # Each file in the folder is in its manifest at every moment, should the process be killed.
        _move_all(
            [(target / name, old / name) for name in stale]
            + [(new / name, target / name) for name in (MANIFEST, *hashes)]
        )


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    done = []
    try:
        for source, destination in moves:
            source.rename(destination)
            done.append((source, destination))
    except BaseException:
        for source, destination in reversed(done):
            destination.rename(source)
        raise


def _read_manifest(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / MANIFEST).read_text(encoding="utf-8"))["files"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {}  # then no file counts as ours, which is the safe side
