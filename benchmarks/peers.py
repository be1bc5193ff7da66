"""Whole API calls against their peers, on one CPU thread each: python -m benchmarks.peers

A peer's answers must agree with ours. The Cox peer runs on a sample of the items, is handed plain
arrays sorted by time, and computes no p-values.
"""

from timeit import timeit

import numpy as np
from scipy import stats
from survival.regression import coxph_fit_raw
from threadpoolctl import threadpool_limits

import gepgpu
from benchmarks import jobs
from benchmarks.r import r_session

REPEATS = 5
PEER_ITEMS = 10_000
ONE_THREAD = {"backend": "cpu", "threads": 1}


def sorted_arrays(expression, clinical):
    order = np.argsort(clinical.time.to_numpy())
    time, event = clinical.time.to_numpy()[order], clinical.event.to_numpy(np.int32)[order]
    return expression.to_numpy().take(order, axis=1), time, event


def in_turn(ours, peer):
    """Each one's best warm seconds and its result. Taking turns keeps noise from favouring one."""
    results, seconds = [ours(), peer()], [np.inf, np.inf]
    for _ in range(REPEATS):
        for side, call in enumerate((ours, peer)):
            seconds[side] = min(seconds[side], timeit(call, number=1))
    return *seconds, *results


def scan(layout):
    expression, clinical = jobs.survival_tables(jobs.PROBES, 559)
    expression = jobs.frame(np.asarray(expression, order=layout))
    rows, time, event = sorted_arrays(expression[:PEER_ITEMS], clinical)
    ours, peer, result, coef = in_turn(
        lambda: jobs.scan((expression, clinical), **ONE_THREAD),
        lambda: [coxph_fit_raw(time, event, x[:, None], resid=False).coefficients[0] for x in rows],
    )
    np.testing.assert_allclose(result.table.coef[expression.index[:PEER_ITEMS]], coef, atol=1e-6)
    return ours, jobs.PROBES, peer / PEER_ITEMS


def adjusted_scan():
    expression, clinical = tables = jobs.with_covariates(jobs.survival_tables(jobs.PROBES, 559))
    rows, time, event = sorted_arrays(expression[: PEER_ITEMS // 4], clinical)
    fixed = sorted_arrays(clinical[jobs.COVARIATES].T, clinical)[0]
    designs = [np.vstack([x, fixed]).T.copy() for x in rows]  # not charged to the peer
    ours, peer, result, coef = in_turn(
        lambda: jobs.scan(tables, adjust=jobs.COVARIATES, **ONE_THREAD),
        lambda: [coxph_fit_raw(time, event, x, resid=False).coefficients[0] for x in designs],
    )
    np.testing.assert_allclose(result.table.coef[expression.index[: len(rows)]], coef, atol=1e-6)
    return ours, jobs.PROBES, peer / len(rows)


def challenge():
    tables = jobs.survival_tables(70, 275)
    rows, time, event = sorted_arrays(*tables)

    def peer_fits(scores):
        return [coxph_fit_raw(time, event, score[:, None], resid=False).loglik for score in scores]

    random = np.random.default_rng(0)
    sets = [random.choice(70, 5, replace=False) for _ in range(PEER_ITEMS)]
    scores = rows[sets].mean(axis=1)  # not charged to the peer
    ours, peer, result, _ = in_turn(
        lambda: jobs.challenge(tables, exhaustive=True, **ONE_THREAD), lambda: peer_fits(scores)
    )
    best = [tables[0].index.get_indexer(names.split(",")) for names in result.table.features]
    chi2 = 2 * np.diff(peer_fits(rows[best].mean(axis=1)))[:, 0]
    np.testing.assert_allclose(result.table.p, stats.chi2.sf(chi2, 1), rtol=1e-6)
    return ours, result.summary["n_tested"], peer / PEER_ITEMS


def discover():
    """The whole default call, against the peer's fits for one plain 10 x 10 cross-validation."""
    tables = jobs.survival_tables(jobs.PROBES, 105)
    training = tables[0].columns[np.arange(105) % 10 > 0]
    rows, time, event = sorted_arrays(tables[0][:PEER_ITEMS][training], tables[1].loc[training])
    ours, peer, result, _ = in_turn(
        lambda: gepgpu.discover(gepgpu.Cohort(*tables), **ONE_THREAD),
        lambda: [coxph_fit_raw(time, event, x[:, None], resid=False).loglik for x in rows],
    )
    members = result.tables["features"].query("in_signature")
    rows, time, event = sorted_arrays(tables[0].loc[members.index], tables[1])
    coef = [coxph_fit_raw(time, event, x[:, None], resid=False).coefficients[0] for x in rows]
    np.testing.assert_allclose(np.log(members.hr), coef, atol=1e-6)
    return ours, 100 * jobs.PROBES, peer / PEER_ITEMS


def numpy_loop(expression, copy_number, permutations):
    """Scale the rows once; then for each permutation, one vectorised product and one count."""
    x, y = (stats.zscore(v, axis=1) / np.sqrt(v.shape[1]) for v in (expression, copy_number))
    r, random = np.einsum("ij,ij->i", x, y), np.random.default_rng(0)
    cutoffs, counts = np.sort(r[r > 0]), 0
    for _ in range(permutations):
        permuted = np.einsum("ij,ij->i", x.take(random.permutation(x.shape[1]), axis=1), y)
        counts += len(r) - np.searchsorted(np.sort(permuted), cutoffs)
    fdr = counts / permutations / np.arange(len(cutoffs), 0, -1)
    return r, cutoffs[fdr <= 0.05][0]


def correlate():
    tables = jobs.copy_number_tables(jobs.PROBES, jobs.PROBES, 92)
    arrays = [table.to_numpy() for table in tables]
    ours, peer, result, (r, cutoff) = in_turn(
        lambda: jobs.correlate(tables, permutations=1000, **ONE_THREAD),
        lambda: numpy_loop(*arrays, 1000),
    )
    np.testing.assert_allclose(result.table.r[tables[0].index], r, atol=1e-9)
    assert abs(result.summary["cutoff"] - cutoff) < 0.005
    return ours, jobs.PROBES, peer / jobs.PROBES


def segment():
    table = jobs.acgh_table(244_000)
    with r_session("DNAcopy", probes=table) as r:
        call = (
            "segment(smooth.CNA(CNA(probes$s0, probes$chromosome, probes$position)), verbose = 0)"
        )
        ours, peer, result, ends = in_turn(
            lambda: gepgpu.segment(copy_number=table, **ONE_THREAD),
            lambda: r(f"{call}$output$loc.end"),
        )
    assert np.isin(ends, result.table.end).mean() > 0.9
    return ours, len(table), peer / len(table)


def compare():
    from widestats import ttest_perm

    expression, classes = tables = jobs.two_class_tables(12_625, 38, 10)
    x = expression.to_numpy().T.copy()
    ours, peer, result, theirs = in_turn(
        lambda: gepgpu.compare(gepgpu.Cohort(*tables), **ONE_THREAD),
        lambda: ttest_perm(x, classes["class"], B=10_000, seed=0, device="cpu"),
    )
    table = result.table.loc[expression.index]
    np.testing.assert_allclose(table.t, theirs.statistic, atol=1e-9)
    np.testing.assert_allclose(table.p_fwer_t, theirs.p_adjusted, atol=0.03)
    return ours, len(expression), peer / len(expression)


def main():
    jobs.describe_machine("survival")
    print("| Job | gepgpu, whole call | gepgpu, an item | Peer, an item | Ratio | Target |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, measure, target in [
        ("`scan`, 54,675 x 559", lambda: scan("C"), 6),
        ("The same, from a column-major DataFrame", lambda: scan("F"), 6),
        ("The same, with three covariates", adjusted_scan, 4),
        ("`challenge`, all quintuplets of 70, 275 patients", challenge, 12),
        ("`discover`, 54,675 x 105", discover, 1),
        ("`correlate`, 54,675 x 92 x 1,000 permutations", correlate, 8),
        ("`segment`, 244,000 probes", segment, 1),
    ]:
        with threadpool_limits(1):
            seconds, items, peer = measure()
        ours = seconds / items
        row = f"{seconds:.3g} s | {ours * 1e6:.3g} us | {peer * 1e6:.3g} us | {peer / ours:.1f}x"
        print(f"| {name} | {row} | {target}x |", flush=True)


if __name__ == "__main__":
    main()
