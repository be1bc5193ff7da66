"""Finds a signature's and a pool's features in every cohort, and prepares them for the kernels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cpu_fallback import contract as c
from cpu_fallback.contract import Counts, Floats, Indices, Pool
from gepgpu.engine.kernels import Kernels
from gepgpu.errors import InputError, examples
from gepgpu.run import Run
from gepgpu.signatures.signature import MEAN_DIFFERENCE, WEIGHTED, Signature
from gepgpu.survival.fits import fit_rows
from gepgpu.survival.outcome import Patients


@dataclass(frozen=True)
class Roster:
    """Features that sums are made from, and how they are weighted.

    Attributes:
        rows: (cohorts, features) each one's row in each cohort's matrix.
        own_weights: a weight that stays with each feature, or None.
        lent_weights: otherwise, the weights that go to a set's members in turn.
    """

    names: list[str]
    rows: Counts
    formula: str
    own_weights: Floats | None
    lent_weights: Floats

    def weights(self, size: int) -> Floats:
        """The kernel's weight for each place in a set. It divides by the members on a side."""
        if self.own_weights is not None:
            return np.full(size, float(size if self.formula == WEIGHTED else 1))
        # Spread evenly, so that a set of another size has the same mix of directions.
        lent = self.lent_weights[(2 * np.arange(size) + 1) * len(self.lent_weights) // (2 * size)]
        return size * (lent if self.formula == WEIGHTED else _signed_shares(lent, self.formula))

    def weights_of(self, members: Indices) -> Floats:
        """The weight that each member of one set has in its score."""
        places = self.weights(len(members))
        if self.own_weights is None:
            return places / len(members)
        own = self.own_weights[members]
        return own if self.formula == WEIGHTED else _signed_shares(own, self.formula)

    def upload(self, cohort: int, patients: Patients, kernels: Kernels) -> Pool:
        rows = patients.matrix.rows(self.rows[cohort]).take(patients.risk_sets.order, axis=1)
        # Centred first, so that a large offset costs a sum no digits.
        rows -= np.nanmean(rows, axis=1, keepdims=True)
        sides = np.zeros(len(rows), np.int32)
        if self.own_weights is not None:
            scale = self.own_weights if self.formula == WEIGHTED else np.sign(self.own_weights)
            rows *= scale[:, None]
            if self.formula == MEAN_DIFFERENCE:
                sides[self.own_weights < 0] = 1
        typical = np.median(np.fmax.reduce(np.abs(rows), axis=1))
        lent = np.abs(self.weights(len(self.lent_weights))).max()
        risk_sets = patients.risk_sets._replace(order=np.arange(rows.shape[1], dtype=np.int32))
        return Pool(kernels.upload(rows), sides, risk_sets, float(c.FLAT * typical * lent))


def _signed_shares(directions: Floats, formula: str) -> Floats:
    up = directions > 0
    peers = np.where(up, up.sum(), (~up).sum()) if formula == MEAN_DIFFERENCE else len(up)
    return np.asarray(np.sign(directions) / peers)


def labels(features: pd.Index) -> pd.Index:
    """Unique names: features that share the id A become A#1, A#2 and so on."""
    if not features.has_duplicates:
        return features
    copy = pd.Series(features).groupby(features.to_numpy()).cumcount() + 1
    unique = features.where(~features.duplicated(keep=False), features + "#" + copy.astype(str))
    if unique.has_duplicates:
        clash = examples(unique[unique.duplicated()])
        raise InputError(f"The id {clash} is also the name of a repeated id's copy. Rename it.")
    return unique


def signature_roster(
    signature: Signature, pool: Signature | None, cohorts: list[Patients], run: Run
) -> Roster:
    names = list(signature.features)
    rows = _find(names, cohorts)
    for patients, found in zip(cohorts, rows, strict=True):
        if absent := [name for name, row in zip(names, found, strict=True) if row < 0]:
            _refuse_absent(absent, patients)
        fits, _ = fit_rows(run.engine, patients, rows=found)
        for status in c.MISSING, c.CONSTANT:
            if not (idle := [names[i] for i in np.flatnonzero(fits[c.STATUS] == status)]):
                continue
            text = f"in {patients.matrix.source}: {examples(idle)}."
            if status == c.MISSING:
                raise InputError(f"Members of the signature have no values {text} Remove them.")
            run.note(f"Members of the signature are constant {text}")
    if signature.weights is not None:
        weights = np.array(signature.weights)
    else:
        known = dict(zip(pool.features, pool.weights, strict=True)) if pool and pool.weights else {}
        weights = np.array([known.get(name, 1.0) for name in names])
    return Roster(names, rows, signature.formula, weights, np.sort(weights)[::-1])


def pool_roster(
    pool: Signature | None, signature: Roster, cohorts: list[Patients], run: Run
) -> tuple[Roster, Floats]:
    """The pool's features that vary in every cohort, and each one's own chi-square there."""
    features = cohorts[0].matrix.features
    weights = None if pool is None or pool.weights is None else np.array(pool.weights)
    names = labels(features).to_numpy() if pool is None else np.array(pool.features, object)
    if pool is not None and features.has_duplicates:  # a shared id brings all its rows
        copies = pd.Series(labels(features)).groupby(features.to_numpy()).agg(list)
        groups = [copies.get(name, [name]) for name in names]
        names = np.array([name for group in groups for name in group], object)
        weights = None if weights is None else np.repeat(weights, list(map(len, groups)))
    rows = _find(list(names), cohorts)
    present = (rows >= 0).all(axis=0)
    if not present.any() or (pool is not None and 2 * present.sum() < len(names)):
        raise InputError(
            f"Only {present.sum():,} of the pool's {len(names):,} features are in every cohort. "
            f"The pool has {examples(names[~present])}; {cohorts[0].matrix.source} has "
            f"{examples(features)}. Spell them alike, or trim --pool."
        )
    chi2 = np.full(rows.shape, np.nan)
    for cohort, patients in enumerate(cohorts):
        chi2[cohort, present] = fit_rows(run.engine, patients, rows=rows[cohort, present])[0][c.LR]
    usable = ~np.isnan(chi2).any(axis=0)
    for why, left in ("absent from", ~present), ("constant or missing in", present & ~usable):
        if left.any():
            run.note(f"Left out of the pool, as {why} a cohort: {examples(names[left])}.")
    # In the matrix's order and once each, so that the order of the pool's file changes nothing.
    kept = np.flatnonzero(usable)[np.unique(rows[0, usable], return_index=True)[1]]
    own_weights = None if weights is None else weights[kept]
    roster = Roster(
        list(names[kept]), rows[:, kept], signature.formula, own_weights, signature.lent_weights
    )
    return roster, chi2[:, kept]


def _find(names: list[str], cohorts: list[Patients]) -> Counts:
    """Rows, or -1. Copies of an id are told apart only in matrices with the same list of ids."""
    first = cohorts[0].matrix.features
    found = []
    for patients in cohorts:
        features = patients.matrix.features
        rows = labels(features).get_indexer(names)
        if not features.equals(first):
            rows[features.duplicated(keep=False)[rows]] = -1
        found.append(rows)
    return np.stack(found)


def _refuse_absent(absent: list[str], patients: Patients) -> None:
    features, source = patients.matrix.features, patients.matrix.source
    if shared := [name for name in absent if name in features]:
        raise InputError(
            f"{source} has several rows for {examples(shared)} of the signature. "
            f"Say which, as in '{shared[0]}#1', or give them different ids."
        )
    raise InputError(
        f"{source} lacks {examples(absent, 20)} of the signature. Its features are spelt like "
        f"{examples(features[:3])}. Correct the signature, or remove those members."
    )
