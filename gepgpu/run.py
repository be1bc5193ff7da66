"""What every analysis does around its statistics: shared options, accounting and provenance."""

import math
import os
from collections.abc import Callable, Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from gepgpu.cohort import Account, Cohort
from gepgpu.engine.engine import Engine
from gepgpu.errors import InputError, check_count, examples
from gepgpu.io.output import check_folder
from gepgpu.io.source import Source
from gepgpu.matrix import Matrix
from gepgpu.report.page import Page
from gepgpu.result import REPORT, SUMMARY, Result, Spooled
from gepgpu.version import __version__


class Run:
    """One call of an analysis.

    Args:
        command: the analysis's name.
        arguments: all of its arguments, as ``locals()`` gives them on its first line. They must
            include cohort, seed, backend, threads, memory_limit and out.
        outputs: the files that it will write, so that a bad ``out`` fails before the work.
    """

    def __init__(
        self, command: str, arguments: Mapping[str, Any], outputs: Collection[str]
    ) -> None:
        self.command = command
        self.options = dict(arguments)
        cohort, self.out = self.options.pop("cohort"), self.options.pop("out")
        if not isinstance(cohort, Cohort):
            raise TypeError(f"{command} takes a gepgpu.Cohort, not {type(cohort).__name__}")
        check_count("--seed", self.options["seed"], 0)
        if self.out is not None:
            check_folder(self.out, {*outputs, SUMMARY, REPORT})
        self.engine = Engine(
            backend=self.options["backend"],
            threads=self.options["threads"],
            memory_limit=self.options["memory_limit"],
        )
        self.account = Account()
        self.inputs: dict[str, Source] = {}
        self.add_cohort(cohort)

    def add_cohort(self, cohort: Cohort, prefix: str = "") -> None:
        self.inputs[f"{prefix}expression"] = cohort.matrix.source
        if cohort.clinical is not None:
            self.inputs[f"{prefix}clinical"] = cohort.clinical.source
        self.account.include(cohort.account, prefix)

    def note(self, text: str) -> None:
        self.account.notes.append(text)

    def by_feature(self, matrix: Matrix, columns: Mapping[str, Any]) -> pd.DataFrame:
        """A table with a row a feature. Where ids repeat, a last column gives the row."""
        table = pd.DataFrame(columns, index=matrix.features.rename("feature"))
        if table.index.has_duplicates:
            repeated = examples(table.index[table.index.duplicated()].unique())
            self.note(f"Features that share an id are kept apart, by the column row: {repeated}.")
            table["row"] = np.arange(1, len(table) + 1)
        return table

    def finish(
        self,
        finding: str,
        headline: Mapping[str, Any],
        tables: dict[str, pd.DataFrame],
        page: Callable[[Mapping[str, Any], Mapping[str, pd.DataFrame]], Page],
        spooled: Mapping[str, Spooled] | None = None,
    ) -> Result:
        """Make the result, and save it if ``out`` was given. The first table is the main one."""
        summary = {
            "command": self.command,
            "finding": finding,
            **headline,
            "notes": self.account.notes,
            "samples_dropped": self.account.dropped,
            "version": __version__,
            "backend": self.engine.kernels.name,
            "backend_reason": self.engine.reason,
            "seed": self.options["seed"],
            "options": self.options,
            "inputs": {role: vars(source) for role, source in self.inputs.items()},
        }
        result = Result(_plain(summary), tables, page, spooled or {})
        if self.out is not None:
            result.save(self.out)
        return result


def refuse_if_too_large(amount: float, limit: float, what: str, fix: str) -> None:
    if amount > limit:
        size = f"{amount:.2g}" if amount < 10**300 else "over 1e+300"
        raise InputError(f"That is {size} {what}, and the limit is {limit:.0g}. {fix}")


def _plain(value: Any) -> Any:
    """The same as JSON would give back. A number that is not finite becomes None."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, pd.DataFrame):
        return "a table of {:,} x {:,}".format(*value.shape)
    if isinstance(value, Mapping | pd.Series):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Collection):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
