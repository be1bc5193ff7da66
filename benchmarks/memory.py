"""Peak resident memory as the permutations or rivals multiply: python -m benchmarks.memory"""

import multiprocessing
import resource

from benchmarks import jobs

OPTIONS = {"backend": "cpu", "threads": 2}


def scan(count):
    jobs.scan(jobs.survival_tables(2000, 275), permutations=count, **OPTIONS)


def draws(count):
    jobs.challenge(jobs.survival_tables(2000, 275), draws=count, **OPTIONS)


def exhaustive(pool):
    jobs.challenge(jobs.survival_tables(pool, 275), exhaustive=True, **OPTIONS)


def correlate(count):
    jobs.correlate(jobs.copy_number_tables(10_000, 10_000, 92), permutations=count, **OPTIONS)


def peak_megabytes(job, size):
    job(size)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    jobs.describe_machine()
    print("| Job | Small | Large | Peak, small | Peak, large |\n|---|--:|--:|--:|--:|")
    for name, job, small, large in [
        ("`scan`, permutations", scan, 300, 30_000),
        ("`challenge`, draws", draws, 100_000, 10_000_000),
        ("`challenge --exhaustive`, pool of quintuplets", exhaustive, 30, 70),
        ("`correlate`, permutations", correlate, 1000, 100_000),
    ]:
        # A new process for each. The first only fills the compiler's cache.
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            _, a, b = (pool.apply(peak_megabytes, (job, size)) for size in (small, small, large))
        print(f"| {name} | {small:,} | {large:,} | {a:.0f} MiB | {b:.0f} MiB |", flush=True)


if __name__ == "__main__":
    main()
