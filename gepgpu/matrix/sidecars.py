"""What some matrices bring with them: a table of their samples, or detection calls."""

import os

import pandas as pd

from gepgpu.io.annotated import is_anndata, is_h5ad, read_obs
from gepgpu.io.delimited import gct_sample_table
from gepgpu.io.geo import is_series
from gepgpu.io.source import File, check_file, is_text, kind_of, located
from gepgpu.io.store import is_store
from gepgpu.matrix.load import MatrixLike


def own_samples(data: MatrixLike) -> pd.DataFrame | File | None:
    """As ``load_table`` takes it."""
    if is_anndata(data):
        return data.obs.rename_axis("sample") if data.obs.shape[1] else None
    if not isinstance(data, str | os.PathLike) or is_store(path := located(data)):
        return None
    if is_h5ad(check_file(path)):
        return path if read_obs(path).shape[1] else None
    return (
        path if is_text(path) and (is_series(path) or gct_sample_table(path) is not None) else None
    )


def own_calls(data: MatrixLike) -> File | None:
    return (
        data if isinstance(data, str | os.PathLike) and kind_of(located(data)) == ".res" else None
    )
