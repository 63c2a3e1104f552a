"""SplitMix64 as a JAX random key. JAX's default generator doubles the time to compile NUTS."""

import jax
import numpy as np

from bayesbag.resampling.streams import STRIDE, scrambled


def _words(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    positions = np.arange(1, int(np.prod(shape)) + 1, dtype=np.uint64).reshape(shape)
    return scrambled(jax.lax.bitcast_convert_type(key, "uint64") + positions * STRIDE)


def _key(words: jax.Array) -> jax.Array:
    return jax.lax.bitcast_convert_type(words, "uint32")


def _define_key_implementation() -> object:
    """Return SplitMix64, or JAX's own generator with the same key shape if JAX cannot define it."""
    try:
        from jax.extend.random import define_prng_impl

        return define_prng_impl(
            key_shape=(2,),
            seed=lambda seed: _key(seed.astype("uint64")),
            split=lambda key, shape: _key(_words(key, shape)),
            random_bits=lambda key, bits, shape: _words(key, shape).astype(f"uint{bits}"),
            fold_in=lambda key, data: _key(
                scrambled(_words(key, ()) + data.astype("uint64") * STRIDE)
            ),
            name="splitmix64",
        )
    except (ImportError, TypeError):
        return "threefry2x32"


KEY_IMPLEMENTATION = _define_key_implementation()
"""The ``impl`` argument of ``jax.random.wrap_key_data``."""
