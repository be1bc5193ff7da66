"""What discover and cutpoint report on cohorts with no signal"""

import multiprocessing

import numpy as np
import pandas as pd

import gepgpu
from benchmarks.cohorts import frame
from benchmarks.measure import ONE_THREAD, header, row

COHORTS, GENES, PATIENTS = 800, 500, 105


def null_cohort(seed):
    """Odd seeds have genes in ten correlated modules, as real ones are. Even ones, independent."""
    random = np.random.default_rng(seed)
    values = 8 + random.normal(size=(GENES, PATIENTS))
    if seed % 2:
        values += random.normal(size=(10, PATIENTS))[np.arange(GENES) % 10]
    time, end = random.exponential(60, PATIENTS), random.uniform(10, 70, PATIENTS)
    expression = frame(values)
    outcome = {"time": np.minimum(time, end).round(1), "event": (time <= end).astype(int)}
    return gepgpu.Cohort(expression, pd.DataFrame(outcome, expression.columns))


def measure(seed):
    cohort = null_cohort(seed)
    found = gepgpu.discover(cohort, permutations=99, seed=seed, **ONE_THREAD).summary
    cut = gepgpu.cutpoint(cohort, marker="g0", permutations=999, seed=seed, **ONE_THREAD).summary
    return {
        "Mean `c_index`": found["c_index"],
        "Mean `c_index_apparent`": found["c_index_apparent"],
        "The interval of `c_index` misses 0.5": not found["c_index_low"]
        < 0.5
        < found["c_index_high"],
        "The interval of `hr` misses 1": not (found["hr_low"] or 0) < 1 < (found["hr_high"] or 2),
        "`p_selection` <= 0.05": found["p_selection"] <= 0.05,
        "`p_corrected` <= 0.05": cut["p_corrected"] <= 0.05,
        "`p_naive` <= 0.05": cut["p_naive"] <= 0.05,
    }


def lines():
    with multiprocessing.get_context("spawn").Pool() as pool:
        table = pd.DataFrame(pool.map(measure, range(COHORTS))).astype(float)
    yield header("", "Independent genes", "Correlated genes")
    for name, column in table.items():
        yield row(name, f"{column[::2].mean():.3f}", f"{column[1::2].mean():.3f}")
