"""pairs.parquet, written a batch at a time."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from gepgpu.errors import StorageError, writing

BYTES_A_ROW = 16


@contextmanager
def open_pairs(
    path: Path, features: pd.Index, loci: pd.Index, needed: float
) -> Iterator[Callable[[Any, Any, Any, Any, Any], None]]:
    """Give ``write(feature rows, locus rows, r, p, n)``. Ids that repeat also get their row.

    It is refused unless the disk has the bytes ``needed``.
    """
    from pyarrow.parquet import ParquetWriter

    disk = path.parent.parent  # the file itself is in a temporary folder
    if needed > (free := shutil.disk_usage(disk).free):
        raise StorageError(
            f"The hits need about {needed / 1e9:.2g} GB, and {disk} has {free / 1e9:.2g} GB free. "
            "Raise --min-r, or choose another --out."
        )
    fields = {"feature": "string", "locus": "string", "r": "double", "p": "double", "n": "int32"}
    if features.has_duplicates or loci.has_duplicates:
        fields |= {"feature_row": "int64", "locus_row": "int64"}
    schema = pa.schema(fields.items())
    feature_ids, locus_ids = (pa.array(ids.tolist(), pa.string()) for ids in (features, loci))

    def write(feature: Any, locus: Any, r: Any, p: Any, n: Any) -> None:
        columns = [
            feature_ids.take(feature),
            locus_ids.take(locus),
            r,
            p,
            n,
            feature + 1,
            locus + 1,
        ]
        writer.write_table(pa.table(columns[: len(fields)], schema=schema))

    with writing(disk), ParquetWriter(path, schema) as writer:
        yield write
