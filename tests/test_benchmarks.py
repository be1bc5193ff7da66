"""A card is scarce, so the benchmark that needs one is rehearsed without."""

from contextlib import ExitStack, contextmanager

import pytest

from benchmarks import gpu as on_gpu
from benchmarks import jobs
from benchmarks.peers import correlation
from benchmarks.peers.trial import enter_peers


def test_a_job_is_timed_on_both_back_ends(gpu):
    *times, peers = on_gpu.race(jobs.SCAN, [], size=0.001)
    assert all(float(time.removesuffix(" s")) > 0 for time in times)
    assert not peers


def test_a_peer_that_disagrees_stops_the_run_and_one_that_is_absent_does_not():
    @contextmanager
    def absent(_):
        yield __import__("no_such_peer")

    tables = jobs.CORRELATE.tables(0.02)
    result = jobs.CORRELATE.run(tables, backend="cpu")
    with ExitStack() as stack:
        assert enter_peers(stack, [absent], tables, result) == ([], ["no_such_peer"])
        with pytest.raises(AssertionError, match="Not equal to tolerance"):
            enter_peers(stack, [correlation.numpy_loop], (tables[0], tables[1] ** 3), result)
