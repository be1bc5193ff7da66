"""A checked matrix of features by samples, which hands out blocks of rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xxhash
from numpy.typing import NDArray

from cpu_fallback.contract import Counts, Floats
from gepgpu.errors import InputError, check_choice, examples
from gepgpu.io.matrix import read_matrix
from gepgpu.io.names import names_ids
from gepgpu.io.numbers import NumberReader
from gepgpu.io.source import File, Source, file_source
from gepgpu.io.table import as_ids

TRANSFORMS = ("none", "log2", "log2p1", "log10", "logcpm")
UNLOGGED = 100  # log-scale expression does not have a 99th percentile above this
LARGEST = 1e100  # squares of anything larger could overflow
CHECK_CELLS = 2**16  # a block that stays in cache while it is checked and hashed


@dataclass(frozen=True)
class Extent:
    """What one pass over the values found."""

    low: float
    high: float
    complete: bool


@dataclass(frozen=True)
class Matrix:
    """Values with their ids. Selecting samples and transforming copy nothing: ``rows`` does both.

    Attributes:
        stored: (features, all samples), float32 or float64. Only this class reads it.
        columns: the column of ``stored`` for each of ``samples``, or None for all in order.
        missing_below: lower values are missing.
        clip: values are limited to plus and minus this.
        totals: each sample's total count, for logcpm.
    """

    stored: NDArray[Any]
    features: pd.Index
    samples: pd.Index
    source: Source
    extent: Extent
    columns: Counts | None = None
    missing_below: float | None = None
    clip: float | None = None
    transform: str = "none"
    totals: Floats | None = None

    def rows(self, which: range | NDArray[np.integer[Any]]) -> Floats:
        """A C-contiguous float64 block, (rows, samples). It may be a view, so do not change it."""
        block = self.stored[slice(which.start, which.stop) if isinstance(which, range) else which]
        if self.columns is not None:
            block = block.take(self.columns, axis=1)
        block = block.astype(np.float64, copy=False)
        if self.missing_below is not None:
            block = np.where(block < self.missing_below, np.nan, block)
        if self.clip is not None:
            block = np.clip(block, -self.clip, self.clip)
        if self.transform in ("log2", "log10"):
            block = (np.log2 if self.transform == "log2" else np.log10)(np.maximum(block, 1))
        elif self.transform != "none":
            block = np.log2(1 + (block if self.totals is None else block * (1e6 / self.totals)))
        view = block.view()
        view.flags.writeable = False  # always, so that Numba compiles each kernel for one type
        return view

    @property
    def complete(self) -> bool:
        """True only if no value is missing."""
        return self.extent.complete and self.missing_below is None

    def blocks(self) -> list[range]:
        """Small blocks that cover the rows, for a pass on the host."""
        return _blocks(len(self.features), len(self.samples))

    def select(self, samples: pd.Index) -> "Matrix":
        """Keep these samples, in this order."""
        if samples.equals(self.samples):
            return self
        at = self.samples.get_indexer(samples)
        columns = at if self.columns is None else self.columns[at]
        totals = None if self.totals is None else self.totals[at]
        return replace(self, samples=samples, columns=columns, totals=totals)

    def transposed(self) -> "Matrix":
        stored = _contiguous(self.stored.T)
        return replace(self, stored=stored, features=self.samples, samples=self.features)

    def on_log_scale(self, transform: str | None) -> "Matrix":
        """Apply ``--transform``, or without one, refuse values that look unlogged."""
        if transform is None:
            if self.looks_unlogged():
                raise InputError(
                    f"{self.source} looks unlogged: its 99th percentile is above {UNLOGGED}. Give "
                    "--transform log2 for array signals, log2p1 for TPM, logcpm for raw counts, "
                    "or none to use the values as they are."
                )
            return self
        check_choice("--transform", transform, TRANSFORMS)
        if transform in ("log2p1", "logcpm") and self.extent.low < 0:
            raise InputError(
                f"{self.source} has negative values (down to {self.extent.low:g}), which "
                f"--transform {transform} cannot take. Leave it out if they are logged already."
            )
        if transform != "logcpm":
            return replace(self, transform=transform)
        totals = np.sum([np.nansum(self.rows(block), axis=0) for block in self.blocks()], axis=0)
        if not totals.all():
            empty = examples(self.samples[totals == 0])
            raise InputError(f"{self.source} has no counts for {empty}. Remove those samples.")
        return replace(self, transform=transform, totals=totals)

    def looks_unlogged(self) -> bool:
        if self.extent.high <= UNLOGGED:
            return False
        above = present = 0
        for block in map(self.rows, self.blocks()):
            above += int(np.count_nonzero(block > UNLOGGED))
            present += int(np.count_nonzero(block == block))
        return above > 0.01 * present


def load_matrix(data: pd.DataFrame | File, role: str) -> Matrix:
    """From a DataFrame or a file. A C-ordered float DataFrame is used in place, not copied."""
    if isinstance(data, pd.DataFrame):
        return from_frame(data, f"the {role} table")
    source = file_source(data)
    return replace(from_frame(read_matrix(data), source.name), source=source)


def from_frame(frame: pd.DataFrame, name: str) -> Matrix:
    unlabelled = isinstance(frame.index, pd.RangeIndex) and not frame.empty
    if unlabelled and (isinstance(frame.iat[0, 0], str) or names_ids(frame.columns[0])):
        frame = frame.iloc[:, 1:].set_axis(pd.Index(frame.iloc[:, 0]))
    if frame.empty:
        raise InputError(f"{name} is empty. It needs a row a feature and a column a sample.")
    features, samples = as_ids(frame.index).rename(frame.index.name), as_ids(frame.columns)
    stored = _contiguous(_numbers(frame, name))
    digest = xxhash.xxh3_128("\t".join([*features.tolist(), *samples.tolist()]).encode())
    low, high, complete = np.inf, -np.inf, True
    for rows in _blocks(*stored.shape):
        block = stored[rows.start : rows.stop]
        digest.update(block.data)
        least, most = block.min(), block.max()
        if np.isnan(least):
            least, most, complete = np.fmin.reduce(block, None), np.fmax.reduce(block, None), False
        low, high = min(low, float(least)), max(high, float(most))
        if max(-low, high) > LARGEST:
            row, column = np.argwhere(np.abs(block, dtype=np.float64) > LARGEST)[0]
            raise InputError(
                f"{name}, row {features[rows[row]]!r}, column {samples[column]!r}: "
                f"{block[row, column]} is no measurement. Write NA in its place. For "
                "expression, you can instead give the unlogged values and --transform."
            )
    source = Source(name, f"xxh3:{digest.hexdigest()}")
    return Matrix(stored, features, samples, source, Extent(low, high, complete))


def _blocks(rows: int, columns: int) -> list[range]:
    step = CHECK_CELLS // columns + 1
    return [range(start, min(start + step, rows)) for start in range(0, rows, step)]


def _numbers(frame: pd.DataFrame, name: str) -> NDArray[Any]:
    kinds = set(frame.dtypes)
    if kinds in ({np.dtype(np.float32)}, {np.dtype(np.float64)}):
        return np.asarray(frame.to_numpy())
    if all(map(pd.api.types.is_numeric_dtype, kinds)):
        return np.asarray(frame.to_numpy(np.float64, na_value=np.nan))

    def place(index: int) -> str:
        row, column = divmod(index, frame.shape[1])
        return f"{name}, row {frame.index[row]!r}, column {frame.columns[column]!r}"

    cells = as_ids(frame.to_numpy(object).ravel()).tolist()
    return NumberReader().read(cells, place).reshape(frame.shape)


def _contiguous(values: NDArray[Any]) -> NDArray[Any]:
    """In blocks, since NumPy transposes a large array at the speed of cache misses."""
    if values.flags.c_contiguous:
        return values
    out = np.empty(values.shape, values.dtype)
    for rows in _blocks(len(values), min(values.shape[1], 512)):
        out[rows.start : rows.stop] = values[rows.start : rows.stop]
    return out
