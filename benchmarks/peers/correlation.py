"""Other ways to correlate expression with copy number: at a gene's own locus, and at all."""

import io
from contextlib import contextmanager, redirect_stdout
from unittest import mock

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.jobs import MIN_R
from benchmarks.measure import versions
from benchmarks.peers.r import r_session
from benchmarks.peers.trial import Trial

PERMUTATIONS = 1000


def unit_rows(values):
    return stats.zscore(values, axis=1) / np.sqrt(values.shape[1])


@contextmanager
def numpy_loop(tables):
    """Scale the rows once; then for each permutation, one vectorised product and one count."""
    arrays = [table.to_numpy() for table in tables]

    def call():
        (x, y), random = map(unit_rows, arrays), np.random.default_rng(0)
        r = np.einsum("ij,ij->i", x, y)
        cutoffs, counts = np.sort(r[r > 0]), 0
        for _ in range(PERMUTATIONS):
            permuted = np.einsum("ij,ij->i", x.take(random.permutation(x.shape[1]), axis=1), y)
            counts += len(r) - np.searchsorted(np.sort(permuted), cutoffs)
        fdr = counts / PERMUTATIONS / np.arange(len(cutoffs), 0, -1)
        return r, cutoffs[fdr <= 0.05][0]

    def check(result, answer):
        np.testing.assert_allclose(result.table.r[tables[0].index], answer[0], atol=1e-9)
        assert abs(result.summary["cutoff"] - answer[1]) < 0.005

    yield Trial("NumPy loop", call, 1, check)


@contextmanager
def tensorqtl_on(device):
    """tensorQTL takes a card whenever it sees one, and prints as it goes."""
    import tensorqtl

    seen = mock.patch("torch.cuda.is_available", return_value=device == "cuda")
    with seen, redirect_stdout(io.StringIO()):
        yield tensorqtl


@contextmanager
def tensorqtl_cis(tables, device="cpu"):
    expression, copy_number = (table[:1000] for table in tables)
    places = 1000 * np.arange(1, len(expression) + 1)
    loci = pd.DataFrame({"chrom": "1", "pos": places}, copy_number.index)
    genes = pd.DataFrame({"chr": "1", "pos": places}, expression.index)
    options = {"nperm": PERMUTATIONS, "beta_approx": False, "window": 10, "verbose": False}

    def call():
        with tensorqtl_on(device) as tensorqtl:
            return tensorqtl.cis.map_cis(copy_number + 10, loci, expression, genes, **options)

    def check(result, answer):
        r = answer.slope * copy_number.std(axis=1) / expression.std(axis=1)
        np.testing.assert_allclose(result.table.r[expression.index], r, atol=1e-4)

    share = len(expression) / len(tables[0])
    yield Trial(f"{versions('tensorqtl')} `map_cis`", call, share, check)


def pairs_trial(name, call, tables, genes, pairs):
    """``pairs`` gives the row numbers of the call's hits. Float32 may differ at the border."""

    def check(result, answer):
        ours = result.read("pairs")
        i = tables[0].index.get_indexer(ours.feature)
        j = tables[1].index.get_indexer(ours.locus)
        mine = set(zip(i[i < genes], j[i < genes], strict=True))
        differing = mine ^ set(zip(*pairs(answer), strict=True))
        assert mine
        for gene, locus in differing:
            r = np.corrcoef(tables[0].iloc[gene], tables[1].iloc[locus])[0, 1]
            assert abs(abs(r) - MIN_R) < 1e-4, (gene, locus, r)

    return Trial(name, call, genes / len(tables[0]), check)


def p_of_least_r(samples):
    return 2 * stats.t.sf(MIN_R * np.sqrt((samples - 2) / (1 - MIN_R**2)), samples - 2)


@contextmanager
def widestats_pairs(tables, device="cpu"):
    from widestats import cor_pairs

    x, y = (table.to_numpy().T.copy() for table in tables)
    yield pairs_trial(
        versions("widestats"),
        lambda: cor_pairs(x, y, threshold=MIN_R, device=device),
        tables,
        len(tables[0]),
        lambda found: (found.i, found.j),
    )


@contextmanager
def tensorqtl_trans(tables, device="cpu"):
    expression, copy_number = tables[0][:2500], tables[1] + 10
    options = {"pval_threshold": p_of_least_r(expression.shape[1]), "maf_threshold": 0}

    def call():
        with tensorqtl_on(device) as tensorqtl:
            return tensorqtl.trans.map_trans(copy_number, expression, verbose=False, **options)

    def pairs(found):
        genes = expression.index.get_indexer(found.phenotype_id)
        return genes, copy_number.index.get_indexer(found.variant_id)

    name = f"{versions('tensorqtl')} `map_trans`"
    yield pairs_trial(name, call, tables, len(expression), pairs)


@contextmanager
def matrix_eqtl(tables):
    genes, loci = (table.reset_index(drop=True) for table in (tables[0][:5000], tables[1]))
    with r_session("MatrixEQTL", genes=genes, loci=loci) as r:
        r("cut <- function(x) {s <- SlicedData$new(as.matrix(x)); s$ResliceCombined(2000); s}; 0")
        r("genes <- cut(genes); loci <- cut(loci); 0")
        call = (
            "found <- Matrix_eQTL_engine(loci, genes, output_file_name = NULL, verbose = FALSE, "
            f"pvOutputThreshold = {p_of_least_r(genes.shape[1])})$all$eqtls; "
            "c(as.character(found$gene), as.character(found$snps))"
        )
        yield pairs_trial(
            r.name, lambda: r(call), tables, len(genes), lambda v: v.astype(int).reshape(2, -1)
        )


@contextmanager
def bare_product(tables):
    """A yardstick and no peer: float32 BLAS over scaled rows, with nothing done to the products."""
    x, y = (unit_rows(table.to_numpy()).astype(np.float32) for table in tables)
    out = np.empty((len(x), 500), np.float32)

    def call():
        for start in range(0, len(y), out.shape[1]):
            np.matmul(x, y[start : start + out.shape[1]].T, out=out)

    yield Trial("Bare float32 product", call, 1, None)
