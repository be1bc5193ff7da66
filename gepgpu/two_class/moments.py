"""Each gene's means and variances in the two classes, within any number of training sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpu_fallback.contract import FLAT, Floats
from gepgpu.engine.engine import Engine
from gepgpu.engine.site import Site
from gepgpu.engine.task import Arrays, Cost, concatenated
from gepgpu.matrix.passes import pieces
from gepgpu.matrix.view import View
from gepgpu.two_class.design import Design


class Contrast(NamedTuple):
    """The first two are (2, sets, genes), the cases first, and the others (sets, genes).

    Those others are within pairs or batches, if there are any. They are NaN for a gene
    that is constant, or has under two values in a class.
    """

    n: Floats
    mean: Floats
    snr: Floats
    difference: Floats
    t: Floats
    freedom: Floats

    def p(self) -> Floats:
        from scipy.special import stdtr

        return np.asarray(2 * stdtr(self.freedom, -np.abs(self.t)))


def contrasts(engine: Engine, view: View, design: Design, sets: NDArray[np.bool_]) -> Contrast:
    genes, samples = view.shape
    cost = Cost(
        16 * samples + 400 * len(sets), samples * (4 + len(sets)), 72 * len(sets), on_host=True
    )
    return Contrast(
        *engine.fold(_Measure(view, design, sets), range(genes), cost, "Comparing the classes")
    )


@dataclass(frozen=True)
class _Measure:
    view: View
    design: Design
    sets: NDArray[Any]

    def __call__(self, site: Site, block: range) -> Arrays:
        with np.errstate(all="ignore"):
            return self.merge(
                [self._of(self.view.read(rows)) for rows in pieces(block, self.view.shape[1])]
            )

    def _of(self, rows: Floats) -> Contrast:
        design, centred = self.design, Design(self.design.is_case).centred(rows)
        raw = n, mean, variance = self._moments(centred)
        if design.blocks is not None:
            n, mean, variance = self._moments(design.centred(rows))
        errors, difference = variance / n, mean[0] - mean[1]
        size = np.fmax.reduce(np.abs(rows), axis=1)
        tested = (n >= 2).all(axis=0) & (
            np.sqrt(variance.sum(axis=0) + difference**2) > FLAT * size
        )
        difference = np.where(tested, difference, np.nan)
        shares = np.where(errors.any(axis=0), errors, 1) / np.where(
            errors.any(axis=0), errors.sum(axis=0), 2
        )
        freedom = design.freedom / (shares**2 / (n - 1)).sum(axis=0)
        t = difference * np.sqrt(design.freedom / errors.sum(axis=0))
        snr = (
            np.abs(difference)
            * design.gain
            * np.sqrt(design.freedom)
            / np.sqrt(variance).mean(axis=0)
        )
        origin = np.fmax.reduce(rows - centred, axis=1)
        return Contrast(raw[0], raw[1] + origin, snr, difference * design.gain, t, freedom)

    def _moments(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        masks = np.array([self.sets & self.design.is_case, self.sets & ~self.design.is_case], float)
        x = np.nan_to_num(rows)
        n, total, squares = (masks @ v.T for v in (1.0 * (rows == rows), x, x * x))
        within = squares - total * total / n
        return n, total / n, np.where(within > 1e-13 * squares, within, 0) / (n - 1)

    def merge(self, parts: Sequence[Arrays]) -> Arrays:
        return concatenated(parts)
