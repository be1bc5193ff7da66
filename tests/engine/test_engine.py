import logging
import pickle
import threading
import tracemalloc

import numpy as np
import pytest

import gepgpu
from gepgpu.engine import progress
from gepgpu.engine.engine import Cost, Engine, parse_bytes
from gepgpu.engine.permutations import Permutations
from tests.simulate import assert_same_tables, copy_number_tables, survival_cohort


def analyses():
    cohort, other = (survival_cohort(150, seed=seed, effect=0.4, missing=0.01) for seed in (0, 1))
    expression, copy_number = copy_number_tables(150, missing=0.01)
    correlate = {"copy_number": copy_number, "permutations": 270, "all_pairs": True}
    challenge = {"signature": {"g0": 1, "g7": -2}, "validate": [other]}
    return {
        "scan": lambda **o: gepgpu.scan(cohort, permutations=270, **o),
        "draws": lambda **o: gepgpu.challenge(cohort, **challenge, sizes="1,2,40", draws=1500, **o),
        "exhaustive": lambda **o: gepgpu.challenge(cohort, **challenge, exhaustive=True, **o),
        "pearson": lambda **o: gepgpu.correlate(gepgpu.Cohort(expression), **correlate, **o),
        "spearman": lambda **o: gepgpu.correlate(
            gepgpu.Cohort(expression), **correlate, method="spearman", **o
        ),
    }


@pytest.mark.parametrize("name", analyses())
def test_results_depend_on_the_seed_alone(backend, name):
    run = analyses()[name]
    expected = run(backend="cpu", threads=1, seed=5)
    for options in {"threads": 1}, {"threads": 3}, {"threads": 2, "memory_limit": "150kB"}:
        result = run(backend=backend, seed=5, **options)
        assert_same_tables(result, expected)
        if "n_hits" in result.summary:
            pairs, wanted = result.read("pairs"), expected.read("pairs")
            assert pairs[["feature", "locus", "n"]].equals(wanted[["feature", "locus", "n"]])
            np.testing.assert_allclose(pairs[["r", "p"]], wanted[["r", "p"]], atol=1e-9)


@pytest.mark.parametrize("name", ["scan", "draws", "pearson"])
def test_another_seed_gives_other_draws(name):
    a, b = (analyses()[name](backend="cpu", seed=seed) for seed in (1, 2))
    assert not a.table.equals(b.table)


@pytest.mark.parametrize("name", analyses())
def test_tasks_survive_being_sent_to_another_process(monkeypatch, name):
    expected, plain = analyses()[name](backend="cpu"), Engine.map
    monkeypatch.setattr(
        Engine,
        "map",
        lambda self, task, *rest: plain(self, pickle.loads(pickle.dumps(task)), *rest),
    )
    assert_same_tables(analyses()[name](backend="cpu"), expected)


@pytest.mark.parametrize("name", ["scan", "draws", "exhaustive", "correlate"])
def test_peak_memory_does_not_grow_with_permutations_or_rivals(name):
    cohort, (expression, copy_number) = survival_cohort(64), copy_number_tables(64, 60)
    options = {"backend": "cpu", "threads": 1, "memory_limit": "1MB"}
    pair = {"signature": ["g0", "g1"], "sizes": 4}
    run = {
        "scan": lambda n: gepgpu.scan(cohort, permutations=600 * n, **options),
        "draws": lambda n: gepgpu.challenge(cohort, **pair, draws=10_000 * n, **options),
        "exhaustive": lambda n: gepgpu.challenge(
            cohort, **pair, pool=cohort.features[: 22 + 2 * n], exhaustive=True, **options
        ),
        "correlate": lambda n: gepgpu.correlate(
            gepgpu.Cohort(expression), copy_number=copy_number, permutations=600 * n, **options
        ),
    }[name]
    run(1)
    peaks = []
    for times in 1, 20:
        tracemalloc.start()
        run(times)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # A scan must keep each permutation's maximum: 8 bytes, a few times over.
    assert peaks[1] < 1.1 * peaks[0] + (32 * 12_000 if name == "scan" else 0)


def test_blocks_cover_the_items_in_order_within_the_limit():
    engine = Engine(backend="cpu", threads=3, memory_limit=6000)
    blocks = list(engine.map(lambda _, block: block, range(5, 110), Cost(100, 1), "test"))
    assert [item for block in blocks for item in block] == list(range(5, 110))
    assert max(map(len, blocks)) == 10


def test_threads_run_at_once():
    together = threading.Barrier(3, timeout=30)
    engine = Engine(backend="cpu", threads=3)
    assert sorted(engine.map(lambda *_: together.wait(), range(3000), Cost(1, 1), "test")) == [
        0,
        1,
        2,
    ]


def test_a_failure_stops_the_job_and_its_threads():
    started = []

    def task(_, block):
        started.append(block)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        list(Engine(backend="cpu", threads=2).map(task, range(10**9), Cost(10**5, 1), "test"))
    assert len(started) <= 4
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gepgpu")]


def test_a_limit_too_small_for_one_row_is_refused():
    with pytest.raises(gepgpu.InputError, match="--memory-limit is too small"):
        gepgpu.scan(survival_cohort(), backend="cpu", memory_limit=100)


@pytest.mark.parametrize("text", ["lots", "-1MB", "", "1e3MB"])
def test_a_bad_size_is_refused(text):
    with pytest.raises(gepgpu.InputError, match="such as 256MB"):
        parse_bytes(text)


def test_permutations_are_uniform_and_more_of_them_extend_fewer():
    many = np.concatenate(list(Permutations(6000, 3, 0).chunks()))
    _, counts = np.unique(many, axis=0, return_counts=True)
    assert len(counts) == 6
    assert np.abs(counts - 1000).max() < 120
    assert (np.concatenate(list(Permutations(300, 3, 0).chunks())) == many[:300]).all()


def test_progress_is_plain_lines_in_a_log(monkeypatch, caplog):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    with caplog.at_level(logging.INFO, "gepgpu"), progress.progress("Work", 2000) as advance:
        advance(500)
    assert caplog.messages == ["Work: 500 of 2,000 (25%), 0:00:00 left"]


def test_progress_is_a_bar_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with progress.progress("Work", 4) as advance:
        advance(1)
    assert "25%" in capsys.readouterr().err
