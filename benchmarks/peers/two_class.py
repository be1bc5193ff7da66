"""Other maxT permutation tests. They give t and its family-wise p, and nothing else of compare."""

from contextlib import contextmanager

import numpy as np

from benchmarks.measure import versions
from benchmarks.peers.r import r_session
from benchmarks.peers.trial import Trial

PERMUTATIONS = 10_000


def agree(table, t, p, permutations):
    np.testing.assert_allclose(table.t, t, atol=1e-9)
    np.testing.assert_allclose(table.p_fwer_t, p, atol=3 / np.sqrt(permutations))


@contextmanager
def widestats_maxt(tables, device="cpu"):
    from widestats import ttest_perm

    (expression, classes), x = tables, tables[0].to_numpy().T.copy()

    def check(result, answer):
        agree(result.table.loc[expression.index], answer.statistic, answer.p_adjusted, PERMUTATIONS)

    def call():
        return ttest_perm(x, classes["class"], B=PERMUTATIONS, seed=0, device=device)

    yield Trial(versions("widestats"), call, 1, check)


@contextmanager
def multtest_maxt(tables, permutations=500):
    expression, classes = tables

    def check(result, answer):
        agree(result.table.loc[expression.index], *answer.reshape(2, -1), permutations)

    with r_session("multtest", x=expression, classes=classes) as r:
        r("x <- as.matrix(x); case <- as.integer(classes$class == 'case'); 0")
        call = f"m <- mt.maxT(x, case, B = {permutations}); m <- m[order(m$index), ]"
        yield Trial(
            f"{r.name} `mt.maxT`",
            lambda: r(f"{call}; c(m$teststat, m$adjp)"),
            permutations / PERMUTATIONS,
            check,
        )
