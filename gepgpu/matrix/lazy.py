"""A user's own Zarr or Dask array. Nothing of it is read until an analysis begins."""

from collections.abc import Iterator
from copy import copy
from itertools import pairwise, product
from typing import Any

import numpy as np

from cpu_fallback.contract import Counts
from gepgpu.errors import StorageError
from gepgpu.io.store import Checksums, reading_store
from gepgpu.io.tiles import Block, Room, Tiles
from gepgpu.matrix.values import Chunked, Values, collect

LARGEST_GRAPH = 2**23  # bytes; a larger one holds data, which workers are not sent
UNREADABLE = "Check that it is whole and unchanged, and that every worker can read it."


def lazy_values(array: Any, name: str) -> Values:
    if hasattr(array, "__dask_graph__"):
        return DaskValues(array, None, None, name, UNREADABLE)
    return ZarrValues(array, None, None, name, UNREADABLE)


class ZarrValues(Chunked):
    """Read in place where a band of its chunks fits in memory, and else copied into such bands."""

    _verified = False

    def bands(self, room: Room) -> Iterator[Block]:
        if self._readable(room, 1):
            return super().bands(room)
        tiles = Tiles(room)
        with reading_store(self.name, self.fix):
            self._copy(tiles)
        return tiles.bands()

    def settled(self, room: Room, threads: int) -> Values:
        return self if self._readable(room, threads) else collect(self.bands(room), room, None)

    def transposed(self) -> Values:
        import dask.array

        return lazy_values(dask.array.from_zarr(self.array).T, self.name)

    def surveyed(self, digest: str, checksums: Checksums) -> Values:
        """Later reads must give what the first did."""
        known = copy(self)
        known.digest, known.checksums = digest, checksums
        return known

    def _readable(self, room: Room, threads: int) -> bool:
        band = int(np.diff(self.edges).max()) * self.shape[1] * self.dtype.itemsize
        return band <= room.memory / (8 * threads)

    def _copy(self, tiles: Tiles) -> None:
        for rows, columns in product(pairwise(self.edges), pairwise(self._edges(1))):
            tiles.add(rows[0], columns[0], self._fetch(slice(*rows), slice(*columns)))

    def _fetch(self, rows: slice, columns: slice = slice(None)) -> Block:
        self._verify()
        return super()._fetch(rows, columns)

    def _stores(self) -> list[Any]:
        return [self.array]

    def _verify(self) -> None:
        """Once in each process, since one that cannot see the store would read only fill values."""
        for array in [] if self._verified else self._stores():
            files = np.array(array.shards or array.chunks)
            expected = int(np.prod(-(-np.array(array.shape) // files)))
            found = array.nchunks_initialized // int(np.prod(files // array.chunks))
            if found < expected:
                raise StorageError(
                    f"{self.name} lacks {expected - found:,} of its {expected:,} Zarr chunks, "
                    f"which would read as {array.fill_value}. Restore them, and check that every "
                    "worker can see them. If that is truly their value, write the array again with "
                    'config={"write_empty_chunks": True}.'
                )
        self._verified = True

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_verified": False}


class DaskValues(ZarrValues):
    """Each thread or worker computes its own bands, where the graph lets it."""

    def transposed(self) -> Values:
        return lazy_values(self.array.T, self.name)

    def surveyed(self, digest: str, checksums: Checksums) -> Values:
        """Without the checksums: two processors may round one computation differently."""
        known = copy(self)
        known.digest = digest
        return known

    def _edges(self, axis: int) -> Counts:
        return np.unique(np.cumsum([0, *self.array.chunks[axis]]))

    def _readable(self, room: Room, threads: int) -> bool:
        from dask.core import flatten
        from dask.sizeof import sizeof

        if not super()._readable(room, threads) or self._persisted():
            return False
        # A band that needs most of the graph, as after centring the columns, would repeat it all.
        graph, keys = self.array.dask, self.array.__dask_keys__()
        needed = len(graph.cull(set(flatten(keys[len(keys) // 2]))))
        held = sum(sizeof(getattr(value, "value", value)) for value in self._constants())
        return needed * len(keys) <= 4 * len(graph) and held <= LARGEST_GRAPH

    def _copy(self, tiles: Tiles) -> None:
        self._verify()
        if self._persisted():
            super()._copy(tiles)
        else:
            self.array.astype(self.dtype).store(_Target(tiles), lock=True, scheduler="threads")

    def _fetch(self, rows: slice, columns: slice = slice(None)) -> Block:
        self._verify()
        part = self.array[rows, columns].compute(scheduler=None if self._persisted() else "sync")
        return np.ascontiguousarray(part, self.dtype)

    def _constants(self) -> list[Any]:
        from dask.highlevelgraph import MaterializedLayer

        layers = [x for x in self.array.dask.layers.values() if isinstance(x, MaterializedLayer)]
        return [value for layer in layers for value in layer.values()]

    def _persisted(self) -> bool:
        from distributed import futures_of

        return bool(futures_of(self.array))

    def _stores(self) -> list[Any]:
        import zarr

        found = (getattr(value, "value", value) for value in self._constants())
        return [array for array in found if isinstance(array, zarr.Array)]


class _Target:
    """What Dask stores its chunks in."""

    def __init__(self, tiles: Tiles) -> None:
        self._tiles = tiles

    def __setitem__(self, place: tuple[slice, slice], values: Block) -> None:
        self._tiles.add(place[0].start, place[1].start, np.asarray(values))

    def __dask_tokenize__(self) -> int:
        return id(self)
