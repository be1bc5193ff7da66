"""Peak resident memory as the permutations or rivals multiply

Each call is a new process, on two threads.
"""

from benchmarks import cohorts, jobs, measure
from benchmarks.measure import TWO_THREADS, header, row


def scan(count):
    jobs.SCAN.run(cohorts.survival_tables(2000, 275), permutations=count, **TWO_THREADS)


def draws(count):
    jobs.DRAWS.run(cohorts.survival_tables(2000, 275), draws=count, **TWO_THREADS)


def correlate(count):
    tables = cohorts.copy_number_tables(10_000, 10_000, 92)
    jobs.CORRELATE.run(tables, permutations=count, **TWO_THREADS)


def peak_megabytes(job, size):
    job(size)
    return measure.peak_bytes() / 1e6


def lines():
    yield header("Job", "Small", "Large", "Peak, small", "Peak, large")
    for name, job, small, large in [
        ("`scan`, permutations", scan, 300, 30_000),
        ("`challenge`, draws", draws, 100_000, 10_000_000),
        ("`correlate`, permutations", correlate, 1000, 100_000),
    ]:
        sizes = small, small, large  # the first only fills the compiler's cache
        _, a, b = (measure.in_new_process(peak_megabytes, job, size) for size in sizes)
        yield row(name, f"{small:,}", f"{large:,}", f"{a:.0f} MB", f"{b:.0f} MB")
