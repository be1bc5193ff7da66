"""A list of features, with the formula that makes them a score."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gepgpu.errors import InputError, check_choice, examples
from gepgpu.io.feature_list import read_feature_list
from gepgpu.io.names import as_ids
from gepgpu.io.source import File, Source, file_source, located

MEAN_DIFFERENCE, SIGNED_MEAN, WEIGHTED = FORMULAS = ("mean-difference", "signed-mean", "weighted")
_LIKE_A_PATH = re.compile(r"^[^,]*([/\\]|\.[a-z]{2,7}$)")


@dataclass(frozen=True)
class Signature:
    """Features and, optionally, a weight for each. A pool of features is one too.

    Attributes:
        weights: the sign is a feature's direction. Without weights, directions are left open.
        formula: "mean-difference" is mean(up) - mean(down), an empty side counting 0, as in GEP70
            and GEP5. "signed-mean" is (sum up - sum down) / n, as in GEP4. "weighted" is the sum
            of weight x value. By default, the one that gives the score that the weights describe.
    """

    features: tuple[str, ...]
    weights: tuple[float, ...] | None = None
    formula: str = ""

    def __post_init__(self) -> None:
        if not len(self.features):
            raise InputError("A signature or pool needs at least one feature.")
        if repeated := [name for name, count in Counter(self.features).items() if count > 1]:
            raise InputError(f"{examples(repeated)} must be listed only once.")
        if self.weights is not None:
            if len(self.weights) != len(self.features):
                raise InputError("Give one weight for each feature, or none at all.")
            pairs = zip(self.features, self.weights, strict=True)
            if wrong := [name for name, weight in pairs if not (weight and math.isfinite(weight))]:
                raise InputError(f"Give {examples(wrong)} a weight other than 0 or NA.")
        object.__setattr__(self, "formula", self.formula or _formula(self.weights))
        check_choice("--formula", self.formula, FORMULAS)


SignatureLike = Signature | File | Mapping[str, float] | Iterable[str]


def load_signature(given: SignatureLike, flag: str) -> tuple[Signature, Source | None]:
    """From a file, "A,B,C", a list of features, or a mapping from features to weights."""
    if isinstance(given, Signature):
        return given, None
    source, weights = None, None
    if isinstance(given, str) and not (os.path.exists(given) or _LIKE_A_PATH.search(given)):  # noqa: PTH110
        features = [name for name in re.split("," if "," in given else " ", given) if name.strip()]
    elif isinstance(given, str | os.PathLike):
        source = file_source(located(given))
        features, weights = read_feature_list(located(given))
    elif isinstance(given, Mapping) or (isinstance(given, pd.Series) and given.dtype.kind in "if"):
        features, weights = list(given.keys()), [float(weight) for _, weight in given.items()]
    else:
        features = list(given)
    names = as_ids(features).tolist()
    if flag == "--pool" and weights is None:  # a pool is a set: repeats change nothing
        names = list(dict.fromkeys(names))
    try:
        return Signature(tuple(names), None if weights is None else tuple(weights)), source
    except InputError as error:
        raise InputError(f"{source or flag}: {error}") from None


def _formula(weights: tuple[float, ...] | None) -> str:
    if weights is None:
        return MEAN_DIFFERENCE
    size, up = np.abs(weights), np.array(weights) > 0
    side_total = size * np.where(up, up.sum(), (~up).sum())
    if np.allclose(side_total, side_total[0], rtol=1e-9, atol=0):
        return MEAN_DIFFERENCE
    return SIGNED_MEAN if np.allclose(size, size[0], rtol=1e-9, atol=0) else WEIGHTED
