"""What ``evaluate`` compares: tables of calls, FISH signals, and copy number."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cpu_fallback.contract import Floats
from gepgpu.errors import InputError, examples
from gepgpu.io.layout import is_number
from gepgpu.io.names import simplified
from gepgpu.io.seg import CHROMOSOME
from gepgpu.io.source import Source
from gepgpu.io.table import Table
from gepgpu.samples import refuse_duplicates
from gepgpu.vca.regions import region_name

FISH_GAIN, FISH_LOSS = 2.5, 1.5  # mean signals a cell
WORDS = {
    **dict.fromkeys(["gain", "gained", "amp", "amplified", "amplification", "trisomy", "dup"], 1.0),
    **dict.fromkeys(["loss", "lost", "del", "deleted", "deletion", "monosomy"], -1.0),
    **dict.fromkeys(["normal", "neutral", "diploid", "disomy", "nochange"], 0.0),
    **dict.fromkeys(["nocall", "nd", "notdone", "failed"], np.nan),
}
VALUE = ("call", "signals", "signal", "meansignal", "meansignals", "fish", "status", "result")


@dataclass(frozen=True)
class Record:
    """
    Attributes:
        calls: regions x samples: 1, 0, -1, or NaN where there is none.
        listed: the same shape: false where the record has not even a no_call.
        kind: for the report.
        threshold: that of the model that made the calls, if one did.
        trained: whether it was trained on these samples.
    """

    calls: pd.DataFrame
    listed: pd.DataFrame
    source: Source
    kind: str
    threshold: float | None = None
    trained: bool = False


def holds_calls(table: Table) -> bool:
    columns = [str(name) for name in table.frame.columns[1:]]
    long = table.find("region", "probe") is not None and table.find(*VALUE) is not None
    return long or (table.find(*CHROMOSOME) is None and any(map(region_name, columns)))


def read_record(table: Table) -> Record:
    """A row for each region of each sample; or a row a sample, and a column a region."""
    samples, where, value = (
        table.ids(table.own_id_column()),
        table.find("region", "probe"),
        table.find(*VALUE),
    )
    if where is not None and value is not None:
        regions, columns = [_spelt(text) for text in table.ids(where)], [value]
        keys = pd.MultiIndex.from_arrays([regions, samples])
        table.refuse(keys.duplicated(), where, "is given twice for this sample. Keep one.")
    else:
        columns = [i for i, name in enumerate(table.frame.columns) if i and region_name(str(name))]
        names = pd.Index([_spelt(str(table.frame.columns[i])) for i in columns])
        refuse_duplicates(samples[samples != ""], table.source)
        if names.has_duplicates:
            raise InputError(
                f"{table.source} has two columns for {examples(names[names.duplicated()])}. Keep "
                "one."
            )
        keys = pd.MultiIndex.from_product([names, samples])
    calls, listed, kind = _calls(table, columns)
    frame = pd.DataFrame({"call": calls, "listed": 1.0 * listed}, keys)[
        keys.get_level_values(1) != ""
    ]
    order = {"index": frame.index.unique(0), "columns": frame.index.unique(1)}
    limit = table.find("threshold")
    limits = pd.Series([] if limit is None else table.numbers(limit), dtype=float).dropna().unique()
    return Record(
        frame.call.unstack().reindex(**order),
        frame.listed.unstack().reindex(**order) == 1,
        table.source,
        kind,
        float(limits[0]) if len(limits) == 1 else None,
        table.find("trained") is not None,
    )


def _spelt(text: str) -> str:
    return region_name(text) or text


def _calls(table: Table, columns: list[int]) -> tuple[Floats, Any, str]:
    cells = [table.text(column) for column in columns]
    listed = np.concatenate(cells) != ""
    if 2 * sum(is_number(cell) for own in cells for cell in own) <= listed.sum():
        words = [[simplified(cell) for cell in own] for own in cells]
        for column, own, texts in zip(columns, words, cells, strict=True):
            unknown = [
                bool(text) and word not in WORDS for word, text in zip(own, texts, strict=True)
            ]
            table.refuse(unknown, column, "is no call. Write gain, loss, normal, no_call or NA.")
        return np.array([WORDS.get(word, np.nan) for own in words for word in own]), listed, "calls"
    values = np.concatenate([table.numbers(column) for column in columns])
    known = values[listed]
    if np.isin(known, (-1, 0, 1)).all() and known.min() < 0:
        return values, listed, "calls"
    if known.min() < 0 or known.max() <= 1 or not FISH_LOSS <= np.median(known) <= 2 * FISH_GAIN:
        raise InputError(
            f"{table.source} has numbers from {known.min():g} to {known.max():g}, typically "
            f"{np.median(known):g}. Write gain, loss and normal; or 1, -1 and 0; or FISH's mean "
            "signals a cell, of which 2 is normal."
        )
    return (
        np.where(listed, 1.0 * (values > FISH_GAIN) - (values < FISH_LOSS), np.nan),
        listed,
        "FISH",
    )
