"""Times and events from a clinical table, and their risk sets."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cpu_fallback.contract import Floats, RiskSets
from gepgpu.cohort import MIN_SAMPLES, Account, Cohort
from gepgpu.errors import InputError, check_choice
from gepgpu.io.table import Table
from gepgpu.matrix.matrix import Matrix
from gepgpu.matrix.scale import on_log_scale
from gepgpu.run import Run

TIES = ("efron", "breslow")
TIME_TOLERANCE = float(np.sqrt(np.finfo(float).eps))  # 1.5e-8, as in R
EVENT = {"1", "true", "t", "yes", "y", "dead", "deceased", "died", "death", "event"}
CENSORED = {"0", "false", "f", "no", "n", "alive", "living", "censored"}


@dataclass(frozen=True)
class OutcomeOptions:
    time: str
    event: str
    event_value: object
    ties: str
    transform: str | None


@dataclass(frozen=True)
class Outcome:
    """The time and status of the samples that have both."""

    samples: pd.Index
    time: Floats
    event: NDArray[np.bool_]
    ties: str

    @cached_property
    def risk_sets(self) -> RiskSets:
        return risk_sets(self.time, self.event, self.ties)

    def take(self, mask: NDArray[np.bool_]) -> "Outcome":
        return Outcome(self.samples[mask], self.time[mask], self.event[mask], self.ties)

    def counts(self) -> dict[str, int]:
        events, total = int(self.event.sum()), len(self.event)
        return {"samples_used": total, "n_events": events, "n_censored": total - events}


@dataclass(frozen=True)
class Patients:
    """An outcome, with those samples' expression on the log scale."""

    matrix: Matrix
    outcome: Outcome

    @property
    def time(self) -> Floats:
        return self.outcome.time

    @property
    def risk_sets(self) -> RiskSets:
        return self.outcome.risk_sets


def patients_of(cohort: Cohort, options: OutcomeOptions, run: Run, account: Account) -> Patients:
    outcome = outcome_of(cohort, options, account)
    matrix = run.ready(cohort.expression.select(outcome.samples))
    return Patients(on_log_scale(matrix, options.transform, run.engine), outcome)


def outcome_of(cohort: Cohort, options: OutcomeOptions, account: Account) -> Outcome:
    check_choice("--ties", options.ties, TIES)
    table = cohort.clinical
    if table is None:
        raise InputError("This analysis needs a clinical table: Cohort(expression, clinical).")
    time_column = table.require(options.time, "--time")
    event_column = table.require(options.event, "--event")
    time = table.numbers(time_column)
    table.refuse(time < 0, time_column, "is a negative time. Correct it, or write NA.")
    event = _events(table, event_column, options.event_value)
    known = ~np.isnan(time + event)
    account.drop("no time or no event status", cohort.samples[~known])
    time, happened = time[known], event[known] == 1
    if len(time) < MIN_SAMPLES or not happened.any():
        raise InputError(
            f"{table.source} has {happened.sum()} events among {len(time)} matched samples with a "
            f"time and a status. A Cox model needs an event and {MIN_SAMPLES} samples: check "
            "--time, --event and --event-value."
        )
    return Outcome(cohort.samples[known], time, happened, options.ties)


def risk_sets(time: Floats, event: NDArray[np.bool_], ties: str = "efron") -> RiskSets:
    """Times are tied where they differ by the tolerance, absolutely or relative to their mean."""
    distinct, which = np.unique(time, return_inverse=True)
    apart = np.diff(distinct) > TIME_TOLERANCE * max(1.0, distinct.sum() / max(len(distinct), 1))
    rank = np.concatenate([[0], np.cumsum(apart)])[which]
    order = np.lexsort((event, -rank))
    positions = np.flatnonzero(event[order])
    _, first, tied = np.unique(-rank[order][positions], return_index=True, return_counts=True)
    bounds = np.stack([positions[first], positions[first] + tied], axis=1)
    return RiskSets(order.astype(np.int32), bounds.astype(np.int32), efron=ties == "efron")


def _events(table: Table, column: int, event_value: object) -> Floats:
    """1 for an event, 0 for censored, NaN for missing."""
    codes = list(map(_code, table.text(column)))
    if event_value is not None and len(set(codes) - {""}) == 1:  # as in Relapse or None
        codes = [
            c or ("none" if _code(t) == "none" else "")
            for c, t in zip(codes, table.ids(column), strict=True)
        ]
    counts = Counter(filter(None, codes))
    found = ", ".join(f"{code[:30]!r} ({n})" for code, n in sorted(counts.items())[:8]) or "nothing"
    where = f"{table.source}, column {table.frame.columns[column]!r}"
    if event_value is not None:
        wanted = _code(str(event_value))
        meaning = {code: float(wanted in (code, *code.split(":"))) for code in counts}
        if not any(meaning.values()):
            raise InputError(f"--event-value {event_value} is not in {where}, which holds {found}.")
    else:
        # In "1:DECEASED" or "0:DiseaseFree", the number decides unless the word is against it.
        votes = {
            code: {part in EVENT for part in code.split(":") if part in EVENT | CENSORED}
            for code in counts
        }
        numbered = {code.split(":")[0] for code in counts if code[0].isdigit()}
        if any(len(vote) != 1 for vote in votes.values()) or numbered - {"0", "1"}:
            raise InputError(
                f"{where} holds {found}. Say which one is the event with --event-value; "
                "the others then count as censored."
            )
        meaning = {code: float(vote.pop()) for code, vote in votes.items()}
    return np.array([meaning.get(code, np.nan) for code in codes])


def _code(cell: str) -> str:
    return re.sub(r"^(\d+)[.,]0*$", r"\1", re.sub(r"\s*:\s*", ":", cell.strip().lower()))
