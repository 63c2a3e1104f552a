"""1,000 bags beside one default ``pm.sample`` of 4 chains, each in a fresh process."""

import logging
import math
import signal
import tempfile

from benchmarks.tools import CORES, in_fresh_process, timed, with_empty_caches, workload

ORDINARY = ("wells", "articles", "radon", "ordinal", "survival", "curve", "spline", "crossed")
HARD = ("tumours", "items", "returns", "change_point", "firms", "players", "large")
HARD += ("growth_curves", "spike_and_slab")
HARD += ("pumps", "districts", "two_changes", "abundance", "horseshoe", "clinics", "claims")
HARD += ("frailty", "ratings")
PATIENCE = 240
"""Seconds after which bagging is interrupted, and counts as endless."""


def built(name):
    import hard_shapes
    import more_hard_shapes

    for module in (hard_shapes, more_hard_shapes):
        if hasattr(module, name):
            return getattr(module, name)()
    build, data = workload(name)
    return build(data), {}


def _bagged(name):
    """Seconds for the fit with its summary, and then for the stability of one parameter."""
    model, options = built(name)

    def call():
        import bayesbag as bb

        verb = bb.compare if isinstance(model, dict) else bb.sample
        fit = verb(model, random_seed=1, **options)
        fit.summary()
        return fit

    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(PATIENCE)
    try:
        seconds, fit = timed(call)
        which = () if isinstance(model, dict) else fit.leading_rows()[:1]
        return seconds, timed(lambda: fit.stability(*which))[0]
    except KeyboardInterrupt:
        return math.inf, math.inf


def _sampled(name):
    import pymc as pm

    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    model, _ = built(name)
    options = {"chains": 4, "cores": CORES, "progressbar": False, "random_seed": 1}
    models = model.values() if isinstance(model, dict) else [model]
    return timed(lambda: [pm.sample(model=each, **options) for each in models])[0]


def _row(name, calls):
    """The first call of each has empty caches."""
    yardstick, _ = with_empty_caches(_sampled, name)
    row = {"model": name, "pm.sample s": yardstick}
    with tempfile.TemporaryDirectory() as caches:
        for call in calls:
            (seconds, stability), _ = in_fresh_process(_bagged, name, caches=caches)
            row |= {f"{call} s": seconds, f"{call} ratio": seconds / yardstick}
    return row | {"stability s": stability}


def ordinary_models():
    return (_row(name, ("first", "again")) for name in ORDINARY)


def hard_models():
    return (_row(name, ("first",)) for name in HARD)
