"""What a score costs beside its fit, and the time and memory of both on many rows."""

from functools import partial

import numpy as np

from benchmarks.tools import in_fresh_process, timed, workload


def _simulated(rows, columns=10):
    import pandas as pd

    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    return data.assign(y=data.iloc[:, :3].sum(axis=1) / 3 + rng.logistic(size=rows))


def _fits():
    from workloads import articles, table

    import bayesbag as bb

    def sampled(name, **options):
        build, data = workload(name)
        return lambda: bb.sample(build(data), random_seed=1, **options)

    for name in ("wells", "articles", "stackloss", "faithful", "radon"):
        yield f"PyMC: {name}", sampled(name)
    yield "PyMC: radon, by county", sampled("radon", groups=table("radon").county)
    both = {kind: articles(table("articles"), kind) for kind in (False, True)}
    yield "compare: articles", partial(bb.compare, both, random_seed=1)
    for name, formula in (
        ("uscrime", "y ~ ."),
        ("growth", "y ~ . - country"),
        ("wells", "switch ~ ."),
    ):
        yield f"select: {name}", partial(bb.select, formula, table(name), random_seed=1)
    for rows in (100, 10_000):
        yield (
            f"select: 10 terms, {rows:,} rows",
            partial(bb.select, "y ~ .", _simulated(rows), random_seed=1),
        )
    for rows in (100, 3000, 100_000):
        model = partial(bb.conjugate.LinearRegression.from_formula, "y ~ .", _simulated(rows))
        yield f"conjugate regression: {rows:,} rows", lambda m=model: bb.sample(m(), random_seed=1)


def scores():
    """Each is the faster of two runs, so that neither pays for imports or numba's compiler."""
    for name, fit in _fits():
        runs = []
        for _ in range(2):
            fitting, result = timed(fit)
            scoring, score = timed(result.score)
            runs.append((fitting, scoring))
        fitting, scoring = map(float, np.min(runs, 0))
        yield {
            "model": name,
            "fit s": fitting,
            "score s": scoring,
            "ratio": scoring / fitting,
            "mcse of the difference": score.mcse["difference"],
        }


def _on_many_rows(kind, rows):
    import bayesbag as bb

    new = data = _simulated(rows)
    if kind == "selection":
        fit = partial(bb.select, "y ~ .", data)
    elif kind == "conjugate regression":
        fit = partial(bb.sample, bb.conjugate.LinearRegression.from_formula("y ~ .", data))
    else:
        import pymc as pm

        new = {"x": data.drop(columns="y").to_numpy()}
        with pm.Model() as model:
            eta = pm.Data("x", new["x"]) @ pm.Normal("beta", shape=10)
            pm.Bernoulli("y", logit_p=eta, observed=data.y > 0)
        fit = partial(bb.sample, model)
    fitting, result = timed(partial(fit, random_seed=1))
    return fitting, timed(result.score)[0], timed(lambda: repr(result.predict(new)))[0]


def many_rows():
    for kind in ("logistic regression in PyMC", "conjugate regression", "selection"):
        for rows in (10_000, 100_000):
            seconds, memory = in_fresh_process(_on_many_rows, kind, rows)
            figures = dict(zip(("fit s", "score s", "predict s"), seconds, strict=True))
            yield {"model, 10 columns": kind, "rows": f"{rows:,}", **figures, "MB": memory}
