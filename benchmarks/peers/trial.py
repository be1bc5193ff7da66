"""What a peer offers to be timed.

A peer is a context manager that takes a job's tables and gives a Trial. Putting the inputs into its
own form is not charged to it. One that is not installed raises ModuleNotFoundError.
"""

from collections.abc import Callable
from typing import NamedTuple


class Trial(NamedTuple):
    """A peer, ready to run.

    Attributes:
        name: with its version.
        call: what is timed.
        share: of the job that one call does. A slow loop is timed on a sample of its items.
        check: takes our result and the call's, and raises unless they agree. A yardstick has none.
    """

    name: str
    call: Callable
    share: float
    check: Callable


def enter_peers(stack, peers, tables, result):
    """Warm each peer and check it against our result. Give the trials, and what is absent."""
    trials, absent = [], []
    for peer in peers:
        try:
            trial = stack.enter_context(peer(tables))
            answer = trial.call()
        except ModuleNotFoundError as error:
            absent.append(error.name)
            continue
        if trial.check:
            trial.check(result, answer)
        trials.append(trial)
    return trials, absent
