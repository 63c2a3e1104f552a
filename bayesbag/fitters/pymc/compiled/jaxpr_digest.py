"""Hash a traced JAX function by all that it computes, including its closed-over constants.

The printed forms of a jaxpr and of its lowering both omit large constants, so neither is a key.
"""

import hashlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

_DERIVATIVE_RULE_PRIMITIVES = ("custom_jvp_call", "custom_vjp_call")
"""Only their jaxpr is compiled. Their other parameters are rules for differentiating it."""
_OPAQUE_TOKEN = re.compile("callback| at 0x")
"""A primitive that calls back into Python, or an object whose ``repr`` is only its address."""


class JaxprDigest(NamedTuple):
    hash: str | None
    """None if a parameter is a Python object, such as a callback, whose behavior is unknown."""
    max_constant_size: int
    """The number of values in the largest array that the function closes over."""


def digest_jaxpr(jaxpr: ClosedJaxpr) -> JaxprDigest:
    """Return the hash of a jaxpr's equations, types and constants, at every depth."""
    hasher = hashlib.sha256()
    is_hashable = True
    max_constant_size = 0
    for token in _iter_tokens(jaxpr, {}):
        if isinstance(token, np.ndarray):
            max_constant_size = max(max_constant_size, token.size)
            hasher.update(f"{token.dtype}{token.shape}".encode() + token.tobytes())
        else:
            is_hashable &= not _OPAQUE_TOKEN.search(token)
            hasher.update(token.encode() + b"\0")
    return JaxprDigest(hasher.hexdigest() if is_hashable else None, max_constant_size)


def _iter_tokens(value: Any, indices: dict[int, int]) -> Iterator[str | np.ndarray]:
    """Serialize a jaxpr or a parameter. ``indices`` numbers the variables by their ``id``."""
    if isinstance(value, ClosedJaxpr | Jaxpr):
        yield from _iter_jaxpr_tokens(value)
    elif isinstance(value, Literal):
        yield repr(value.aval)
        yield np.asarray(value.val)
    elif isinstance(value, list | tuple):
        yield f"{type(value).__name__} of {len(value)}"
        for item in value:
            yield from _iter_tokens(item, indices)
    elif hasattr(value, "__array__") and not isinstance(value, type):
        yield np.asarray(value)
    elif hasattr(value, "aval"):
        yield f"{indices.setdefault(id(value), len(indices))}: {value.aval!r}"
    else:
        yield repr(value)


def _iter_jaxpr_tokens(closed: ClosedJaxpr | Jaxpr) -> Iterator[str | np.ndarray]:
    jaxpr = getattr(closed, "jaxpr", closed)
    indices: dict[int, int] = {}
    constants = getattr(closed, "consts", ())
    yield from _iter_tokens([constants, jaxpr.constvars, jaxpr.invars], indices)
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        parameters = sorted(equation.params.items())
        if name in _DERIVATIVE_RULE_PRIMITIVES:
            parameters = [equation.params["call_jaxpr"]]
        elif name.startswith("random_") and "impl" in equation.params:
            # A generator's functions are JAX's or this package's, whose code is in the key.
            parameters = [equation.params["impl"].name]
        yield from _iter_tokens([name, parameters, equation.invars, equation.outvars], indices)
    yield from _iter_tokens(jaxpr.outvars, indices)
