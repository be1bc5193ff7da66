import platform
import re

import numba
import numpy as np
import pytest

from cpu_fallback import cox
from cpu_fallback.lanes import WIDTH, exp2, exponent, load, mantissa, store


@numba.njit
def apply(x, out):
    for i in range(len(x)):
        power = exp2(load(x, i))
        store(out[0], i, power)
        store(out[1], i, mantissa(power))
        store(out[2], i, exponent(power))


def test_exp2_and_the_parts_of_a_float():
    x = np.random.default_rng(0).uniform(-999, 999, (5000, WIDTH))
    out = np.empty((3, *x.shape))
    apply(x, out)
    np.testing.assert_allclose(out[0], np.exp2(x), rtol=1e-14)
    fraction, power = np.frexp(out[0])
    np.testing.assert_array_equal(out[1:], [2 * fraction, power - 1])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
def test_the_cox_sweep_is_vector_code():
    fresh = numba.njit(cox.cox_fit.py_func, error_model="numpy")  # cached code cannot be inspected
    index = np.arange(2, dtype=np.int32)
    fresh(np.eye(2), index, index[None], True, np.empty((8, 2)))
    (assembly,) = fresh.inspect_asm().values()
    body = re.search(r"^\w+fit_quickly\w+:.*?^\.Lfunc_end", assembly, re.M | re.S)[0]
    packed, scalar = (len(re.findall(rf"(?:mul|add|sub)\d*{kind}d\s", body)) for kind in "ps")
    assert packed > 100
    assert scalar < packed / 20
