"""Parquet files."""

from pathlib import Path

import pandas as pd

from gepgpu.io.source import File, reading


def is_parquet(path: File) -> bool:
    return Path(path).suffix.lower() in (".parquet", ".pq")


def read_parquet(path: File) -> pd.DataFrame:
    with reading(path):
        return pd.read_parquet(Path(path))
