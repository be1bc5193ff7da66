"""Tells the columns that describe a matrix's rows from those that are samples."""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile

from gepgpu.io.names import simplified
from gepgpu.io.numbers import MISSING

# These may hold numbers, or be empty in the first rows, so only their names give them away.
_DESCRIBING = re.compile(
    r"(ncbi)?entrez(gene)?(ids?)?|(gene|locus|probe|probeset|transcript|clone|ncbigene)ids?"
    r"|(gene|hugo|hgnc)?symbols?|(gene|probe)?(name|title|description|type|biotype|length)"
    r"|chr|chrom|chromosome(name)?|seqnames|cytoband|strand|maploc|pos|position|width"
    r"|(loc|chrom|tx|gene)?(start|end|stop)(pos|position|bp)?|accession|gweight|gorder|.*annotation"
)
_WORD = re.compile(r"(?![-+]?inf)(?!#).*[a-df-z]|e", re.IGNORECASE)


def is_annotation(name: object) -> bool:
    return _DESCRIBING.fullmatch(simplified(name)) is not None


def describing(names: Sequence[object], head: Callable[[int], Sequence[str]]) -> list[int]:
    """The columns before or after all samples that are named as annotation, or hold only words.

    Args:
        names: of the columns, without that of the ids.
        head: gives a column's first cells.
    """

    def describes(column: int) -> bool:
        if is_annotation(names[column]):
            return True
        cells = [cell for cell in map(str.strip, head(column)) if cell.lower() not in MISSING]
        return len(cells) > 1 and all(map(_WORD.match, cells))

    before = list(takewhile(describes, range(len(names))))
    if len(before) == len(names):
        return []  # no matrix at all, which reading the cells will point out
    return before + list(takewhile(describes, reversed(range(len(names)))))[::-1]
