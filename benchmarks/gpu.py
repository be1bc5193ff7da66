"""Whole API calls on the GPU, against the CPU path on every core: python -m benchmarks.gpu

Transfers are included, and the two back ends must give the same tables.
"""

from functools import partial

import pandas as pd

import gepgpu
from benchmarks import jobs

REPEATS = 5


def cases():
    tables = jobs.survival_tables(jobs.PROBES, 559)
    yield "`scan`, 54,675 x 559", partial(jobs.scan, tables)
    adjusted = partial(jobs.scan, jobs.with_covariates(tables), adjust=jobs.COVARIATES)
    yield "The same, with three covariates", adjusted
    yield "The same, with 1,000 permuted scans", partial(jobs.scan, tables, permutations=1000)
    yield (
        "`challenge`, a million draws from that pool",
        partial(jobs.challenge, tables, draws=10**6),
    )
    tables = jobs.survival_tables(70, 275)
    yield (
        "`challenge`, all quintuplets of 70, 275 patients",
        partial(jobs.challenge, tables, exhaustive=True),
    )
    cohort = partial(gepgpu.Cohort, *jobs.survival_tables(jobs.PROBES, 105))
    yield "`discover`, 54,675 x 105", lambda **options: gepgpu.discover(cohort(), **options)
    yield "`cutpoint`, all of those genes", lambda **options: gepgpu.cutpoint(cohort(), **options)
    tables = jobs.copy_number_tables(jobs.PROBES, jobs.PROBES, 92)
    yield "`correlate`, 54,675 x 92 x 1,000 permutations", partial(jobs.correlate, tables)
    all_pairs = partial(
        jobs.correlate, jobs.copy_number_tables(jobs.PROBES, 244_000, 92), all_pairs=True
    )
    yield "`--all-pairs`, 54,675 x 244,000 x 92", partial(all_pairs, permutations=0)
    yield "The same, with 5 permutations", partial(all_pairs, permutations=5)


def main():
    print(gepgpu.doctor())
    jobs.describe_machine()
    print("| Job | GPU | CPU, every core | Ratio |\n|---|--:|--:|--:|")
    for name, call in cases():
        gpu, on_gpu = jobs.timed(partial(call, backend="gpu"), REPEATS)
        cpu, on_cpu = jobs.timed(partial(call, backend="cpu"), 1)
        for table, values in on_cpu.tables.items():
            pd.testing.assert_frame_equal(on_gpu.tables[table], values, rtol=1e-9, atol=1e-9)
        print(f"| {name} | {gpu:.3g} s | {cpu:.3g} s | {cpu / gpu:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
