"""Random keys work with and without JAX's experimental interface for generators."""

import jax
import jax.extend.random
import numpy as np
import pytest
from scipy import stats

from bayesbag.fitters.pymc.compiled import keys
from bayesbag.fitters.pymc.compiled.lowering import our_settings


@pytest.mark.parametrize("has_interface", [True, False])
def test_keys_give_uniform_draws(has_interface, monkeypatch):
    implementation = keys.KEY_IMPLEMENTATION
    if not has_interface:
        monkeypatch.delattr(jax.extend.random, "define_prng_impl")
        implementation = keys._define_key_implementation()
    assert isinstance(implementation, str) != has_interface

    def draw_uniforms(seed):
        key = jax.random.fold_in(jax.random.wrap_key_data(seed, impl=implementation), 3)
        return jax.random.uniform(key, (2000,))

    with our_settings():
        draws = np.asarray(jax.jit(draw_uniforms)(np.array([1, 2], np.uint32)))
    assert stats.kstest(draws, "uniform").pvalue > 0.001
