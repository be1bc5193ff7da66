"""A table that gives each probe set or other id its gene symbol."""

from collections.abc import Iterable, Mapping

from gepgpu.errors import InputError, examples
from gepgpu.io.table import Table

Symbols = Mapping[str, tuple[str, ...]]

SYMBOL = ("symbol", "gene_symbol", "hugo_symbol", "hgnc_symbol", "gene_name", "gene")


def read_symbols(table: Table, known: Iterable[str]) -> Symbols:
    """The ids are in the column that holds most of the ``known`` ones."""
    column, ids = table.find(*SYMBOL), set(known)
    if column is None:
        raise InputError(
            f"{table.source} has no column of gene symbols. Name one 'symbol': it has "
            f"{examples(table.frame.columns, 20)}."
        )
    others = [table.ids(i) for i in range(table.frame.shape[1]) if i != column]
    keys = max(others or [table.ids(column)], key=lambda cells: len(ids.intersection(cells)))
    if not ids.intersection([*keys, *table.ids(column)]):
        raise InputError(
            f"{table.source} lists none of the ids, such as {examples(sorted(ids), 3)}. "
            "Give --genes the annotation of that platform."
        )
    symbols: dict[str, tuple[str, ...]] = {}
    for key, cell in zip(keys, table.text(column), strict=True):
        names = filter(None, map(str.strip, cell.split("///")))  # as Affymetrix lists several
        symbols[key] = tuple(dict.fromkeys([*symbols.get(key, ()), *names]))
    return symbols
