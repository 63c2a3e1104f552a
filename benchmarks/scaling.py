"""Time and memory on large inputs, and over many calls."""

import gc

import numpy as np

from benchmarks.tools import in_fresh_process, timed, workload


def _large(kind, rows):
    import bayesbag as bb

    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 10))
    y = x.sum(1) / 3 + rng.logistic(size=rows)
    if kind == "conjugate regression":
        model = bb.conjugate.LinearRegression(x, y)
    else:
        import pymc as pm

        with pm.Model() as model:
            eta = pm.Deterministic("eta", x @ pm.Normal("beta", shape=10))
            pm.Bernoulli("y", logit_p=eta, observed=y > 0)
    seconds, fit = timed(lambda: bb.sample(model, random_seed=1))
    return seconds, timed(lambda: fit.stability("beta[0]"))[0] if rows <= 100_000 else "-"


def large_inputs():
    for kind, sizes in (
        ("logistic regression", (10_000, 100_000)),
        ("conjugate regression", (100_000, 1_000_000)),
    ):
        for rows in sizes:
            (seconds, stability), memory = in_fresh_process(_large, kind, rows)
            yield {
                "model, 10 columns": kind,
                "rows": f"{rows:,}",
                "sample s": seconds,
                "stability s": stability,
                "MB": memory,
            }


def _successive():
    import psutil

    import bayesbag as bb

    (build, data), sizes = workload("articles"), {}
    for call in range(1, 21):
        bb.sample(build(data[call:]), random_seed=call).summary()
        gc.collect()
        sizes[f"MB after {call}"] = psutil.Process().memory_info().rss / 2**20
    return {
        name: size
        for name, size in sizes.items()
        if name.split()[-1] in ("1", "5", "10", "15", "20")
    }


def successive_calls():
    yield in_fresh_process(_successive)[0]
