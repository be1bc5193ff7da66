"""Circular binary segmentation by its authors' package."""

from contextlib import contextmanager

import numpy as np

from benchmarks.peers.r import r_session
from benchmarks.peers.trial import Trial


@contextmanager
def dnacopy(table):
    def check(result, ends):
        assert np.isin(ends, result.table.end).mean() > 0.9  # borderline splits are left to chance

    with r_session("DNAcopy", probes=table) as r:
        probes = "smooth.CNA(CNA(probes$s0, probes$chromosome, probes$position))"
        yield Trial(r.name, lambda: r(f"segment({probes}, verbose = 0)$output$loc.end"), 1, check)
