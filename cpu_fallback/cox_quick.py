"""The Cox fit that serves nearly every model, one model a lane. Twin of ``cox_quick.cuh``.

The derivatives of the log partial likelihood are sums, over events, of the cumulants of x in the
risk set. With four of them a Householder step converges at fourth order, so most models need the
sweep at zero, which has no exponential, and one more.
"""

import math

import numpy as np

from cpu_fallback import contract as c
from cpu_fallback.contract import Floats, Indices
from cpu_fallback.lanes import (
    Lanes,
    any_lane,
    exp2,
    exponent,
    fabs,
    fill,
    helper,
    inline,
    load,
    log2,
    mantissa,
    negate,
    sqrt,
    store,
    where,
)

LN2 = math.log(2)
Five = tuple[Lanes, Lanes, Lanes, Lanes, Lanes]


@helper
def summarise(tile: Floats) -> tuple[Lanes, Lanes, Lanes]:
    """Count, mean, and largest distance from the mean, of the values present in each lane."""
    n, total, low, high = fill(0), fill(0), fill(np.inf), fill(-np.inf)
    for i in range(len(tile)):
        x = load(tile, i)
        present = x == x
        n += where(present, 1, 0)
        total += where(present, x, 0)
        low = where(x < low, x, low)
        high = where(x > high, x, high)
    centre = total / n
    return n, centre, where(high - centre > centre - low, high - centre, centre - low)


@inline
def enter(sums: Five, x: Lanes, beta2: Lanes, at_zero: bool) -> Five:
    """Add a patient to the risk set's sums of w, w x, ..., w x^4, where w = 2^(beta2 x)."""
    present = x == x
    x = where(present, x, 0)
    w = where(present, fill(1) if at_zero else exp2(beta2 * x), 0)
    wx, xx = w * x, x * x
    wxx = w * xx
    return sums[0] + w, sums[1] + wx, sums[2] + wxx, sums[3] + wx * xx, sums[4] + wxx * xx


@inline
def blend(after: Five, before: Five, share: Lanes) -> Five:
    """Efron's risk set once ``share`` of each tied event has left it."""
    return (
        after[0] + share * (before[0] - after[0]),
        after[1] + share * (before[1] - after[1]),
        after[2] + share * (before[2] - after[2]),
        after[3] + share * (before[3] - after[3]),
        after[4] + share * (before[4] - after[4]),
    )


@inline
def sweep(
    tile: Floats,
    patients: Indices,
    bounds: Indices,
    efron: bool,
    centre: Lanes,
    beta: Lanes,
    at_zero: bool,
) -> tuple[Lanes, Lanes, Lanes, Lanes, Lanes, Lanes, Lanes]:
    """Events, the log-likelihood as ``rest - power * LN2``, the score, and cumulants 2 to 4."""
    zero = fill(0)
    sums = (zero, zero, zero, zero, zero)
    events = event_sum = k1 = k2 = k3 = k4 = power = zero
    product = fill(1)  # of the denominators: one logarithm serves them all
    beta2 = beta * (1 / LN2)
    position = 0
    for time in range(len(bounds)):
        first, end = bounds[time, 0], bounds[time, 1]
        for i in range(position, first):
            sums = enter(sums, load(tile, patients[np.uintp(i)]) - centre, beta2, at_zero)
        before, tied = sums, zero
        for i in range(first, end):
            x = load(tile, patients[np.uintp(i)]) - centre
            sums = enter(sums, x, beta2, at_zero)
            tied += where(x == x, 1, 0)
            event_sum += where(x == x, x, 0)
        position = end
        events += tied
        for k in range(end - first):
            s = blend(sums, before, k / where(tied > 0, tied, 1)) if efron and k > 0 else sums
            counted = tied > k
            denominator = where(counted, s[0], 1)
            inverse = where(counted, 1 / denominator, 0)
            m1, m2, m3, m4 = s[1] * inverse, s[2] * inverse, s[3] * inverse, s[4] * inverse
            variance = m2 - m1 * m1
            skew = m3 - m1 * (m2 + 2 * variance)
            k1 += m1
            k2 += variance
            k3 += skew
            k4 += m4 - m1 * (m3 + 3 * skew) - 3 * m2 * variance
            product *= denominator
            power += exponent(product)
            product = mantissa(product)
    return events, beta * event_sum - LN2 * log2(product), power, event_sum - k1, k2, k3, k4


@inline
def householder_step(score: Lanes, k2: Lanes, k3: Lanes, k4: Lanes, limit: Lanes) -> Lanes:
    """Newton's step, corrected by two more derivatives where the correction is moderate."""
    newton = score / k2
    bend = newton * k3 / k2
    factor = (1 + 0.5 * bend) / (1 + bend + newton * newton * k4 / (6 * k2))
    step = newton * where((factor > 0.25) & (factor < 4), factor, 1)
    return where(fabs(step) > limit, where(step > 0, limit, 0 - limit), step)


@helper
def fit_quickly(
    tile: Floats,
    patients: Indices,
    bounds: Indices,
    efron: bool,
    noise: float,
    summary: tuple[Lanes, Lanes, Lanes],
    fits: Floats,
) -> None:
    """Fill ``fits`` (N_FIELDS, WIDTH). A lane that needs the careful fit is left NOT_CONVERGED."""
    n, centre, spread = summary
    active = (spread > noise + 2 * c.FLAT * fabs(centre)) & (spread < c.QUICK_MAX_SPREAD)
    active &= spread > 1 / c.QUICK_MAX_SPREAD
    beta = null_rest = null_power = fill(0)
    coef = information = lr = fill(np.nan)
    status = fill(c.NOT_CONVERGED)
    for iteration in range(c.QUICK_SWEEPS):
        if iteration == 0:
            events, rest, power, score, k2, k3, k4 = sweep(
                tile, patients, bounds, efron, centre, beta, True
            )
            null_rest, null_power = rest, power
            store(fits, c.EVENTS, events)
            store(fits, c.SCORE, score * score / k2)
        else:
            events, rest, power, score, k2, k3, k4 = sweep(
                tile, patients, bounds, efron, centre, beta, False
            )
        active &= k2 > c.QUICK_MIN_VARIANCE * events * spread * spread
        step = householder_step(score, k2, k3, k4, 3 / spread + fabs(beta))
        done = active & (fabs(step) * spread < c.QUICK_LAST_STEP)
        gain = step * (score - step * (k2 / 2 + step * (k3 / 6 + step * k4 / 24)))
        coef = where(done, beta + step, coef)
        information = where(done, k2 + step * (k3 + step * k4 / 2), information)
        lr = where(done, 2 * (rest - null_rest - LN2 * (power - null_power) + gain), lr)
        status = where(done, c.OK, status)
        active &= negate(done) & (fabs(beta + step) * spread < c.QUICK_MAX_COEF)
        if not any_lane(active):
            break
        beta = where(active, beta + step, 0)
    store(fits, c.N, n)
    store(fits, c.COEF, coef)
    store(fits, c.SE, 1 / sqrt(information))
    store(fits, c.LR, where(lr < 0, 0, lr))
    store(fits, c.WALD, coef * coef * information)
    store(fits, c.STATUS, status)
