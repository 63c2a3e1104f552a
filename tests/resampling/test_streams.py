"""The streams give the same numbers before and after they are compiled."""

from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bayesbag.resampling import stream_kernels, streams


def test_the_output_function_is_splitmix64():
    # The first outputs for the state 1234567, as Vigna's reference code gives them.
    states = np.uint64(1234567) + np.arange(1, 3, dtype=np.uint64) * streams.STRIDE
    assert streams.scrambled(states).tolist() == [6457827717110365317, 3203168211198807973]


@given(
    st.integers(0, 2**63 - 1),
    st.lists(st.integers(-1, 10**9), min_size=1, max_size=5),
    st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=1, max_size=4),
)
def test_numpy_and_numba_agree(seed, bags, strata):
    bags, (units, sizes) = np.array(bags), np.array(strata).T.copy()
    calls = [
        lambda: streams.uniforms(seed, bags, 7),
        lambda: streams.counts_with_replacement(seed, bags, units, sizes),
        lambda: streams.counts_without_replacement(seed, bags, units, np.minimum(sizes, units)),
    ]
    found = []
    for kernels in (None, stream_kernels):
        with mock.patch.object(streams, "_kernels", return_value=kernels):
            found.append([call() for call in calls])
    for plain, compiled in zip(*found, strict=True):
        np.testing.assert_array_equal(plain, compiled, strict=True)
