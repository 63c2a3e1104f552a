"""``bb.select`` beside one NumPy solve per model and bag, R's BMS, and statsmodels."""

import itertools
import subprocess

import numpy as np
import pandas as pd

from benchmarks import MODELS
from benchmarks.tools import in_fresh_process, timed


def _solve_seconds(data, rng):
    """Lean: the bag's Gram matrix is made once, and each model solves a block of it."""
    table = data.to_numpy(float)
    table = (table - table.mean(0)) / table.std(0)
    gram, size = table.T @ table + 1e-6 * np.eye(table.shape[1]), len(table)
    subsets = [
        np.flatnonzero(chosen)
        for chosen in rng.random((5000, len(gram) - 1)) < min(0.5, 8 / len(gram))
    ]

    def solve():
        for columns in subsets:
            pull = gram[columns, -1]
            explained = pull @ np.linalg.solve(gram[np.ix_(columns, columns)], pull) / gram[-1, -1]
            (size - 1 - len(columns)) / 2 * np.log1p(size) - (size - 1) / 2 * np.log1p(
                size * (1 - explained)
            )

    return timed(solve, 3)[0] / len(subsets)


def _case(name, path, max_size):
    import bayesbag as bb

    rng = np.random.default_rng(0)
    if path is None:
        data = pd.DataFrame(rng.normal(size=(200, 21))).add_prefix("x")
    else:
        data = pd.read_csv(path)
    seconds, result = timed(
        lambda: bb.select(
            f"{data.columns[-1]} ~ .", data, max_size=max_size, method="enumerate", random_seed=1
        ),
        3,
    )
    each, solve = seconds / result.n_models / 1000, _solve_seconds(data, rng)
    row = {
        "data": name,
        "models": f"{result.n_models:,}",
        "s": seconds,
        "ns a model and bag": each * 1e9,
    }
    row |= {"NumPy ns": solve * 1e9, "ratio": solve / each}
    return row, timed(result.stability)[0] / seconds if name != "simulated" else "-"


def subsets(residential_path=None):
    """docs/benchmarks.md says where the data at ``residential_path`` are published."""
    cases = [("uscrime", MODELS / "data" / "uscrime.csv", None), ("simulated", None, None)]
    if residential_path is not None:
        cases.append(("residential", residential_path, 3))
    for case in cases:
        (row, stability), memory = in_fresh_process(_case, *case)
        yield row | {"stability / selection": stability, "MB": memory}


_BMS = """
suppressMessages(library(BMS))
data <- read.csv("{}")[, -1]
cat(system.time(bms(data, burn=20000, iter=200000, g="UIP", mprior="uniform", user.int=FALSE))[[3]])
"""


def _printed(formula, data, **options):
    """The printout is part of the job, for it has the stable set."""
    import bayesbag as bb

    result = bb.select(formula, data, random_seed=1, **options)
    repr(result)
    return result


def _simulated(rows, columns, real, strength, family="gaussian"):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    x[:, 1:] += 0.5 * x[:, :-1]
    linear = x[:, :: columns // real][:, :real] @ (strength * np.resize([1, -1], real))
    y = {
        "gaussian": lambda: linear + rng.normal(size=rows),
        "bernoulli": lambda: 1 * (rng.logistic(size=rows) < linear),
        "negativebinomial": lambda: rng.poisson(np.exp(1 + linear) * rng.gamma(2, 0.5, rows)),
    }[family]()
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def _every_logit(data):
    import statsmodels.api as sm

    x, y = sm.add_constant(data.drop(columns="y").to_numpy()), data.y.to_numpy(float)
    chosen = itertools.product([False, True], repeat=x.shape[1] - 1)
    return [sm.Logit(y, x[:, [True, *each]]).fit(disp=0).bic for each in chosen]


def against_peers():
    """Needs Rscript and BMS: Debian's r-cran-bms."""
    path = MODELS / "data" / "growth.csv"
    ours = timed(lambda: _printed("y ~ .", pd.read_csv(path), labels="country"), 3)[0]
    command = ["Rscript", "-e", _BMS.format(path)]
    theirs = min(float(subprocess.check_output(command)) for _ in range(2))
    yield {"data": "growth", "s": ours, "beside": "BMS", "its s": theirs, "ratio": ours / theirs}
    for name, strength in (("logistic, 4 real terms", 0.4), ("logistic, none", 0)):
        data = _simulated(1000, 12, 4, strength, "bernoulli")
        ours = timed(lambda data=data: _printed("y ~ .", data), 3)[0]
        theirs = timed(lambda data=data: _every_logit(data), 2)[0]
        row = {"data": name, "s": ours, "beside": "statsmodels"}
        yield row | {"its s": theirs, "ratio": ours / theirs}


def _search_case(rows, columns, real, strength, family):
    data = _simulated(rows, columns, real, strength, family)
    _printed("y ~ .", data.iloc[:200, -9:], family=family, method="search", bags=16)
    seconds, result = timed(lambda: _printed("y ~ .", data, family=family))
    return seconds, timed(result.stability)[0]


def searches():
    for case in (
        (200, 100, 10, 0.4, "gaussian"),
        (100, 1000, 5, 1, "gaussian"),
        (2500, 300, 20, 0.2, "gaussian"),
        (100_000, 30, 10, 0.02, "gaussian"),
        (1000, 40, 6, 0.4, "bernoulli"),
        (1000, 40, 6, 0.2, "negativebinomial"),
    ):
        (seconds, stability), memory = in_fresh_process(_search_case, *case)
        row = {"family": case[-1], "rows": f"{case[0]:,}", "terms": f"{case[1]:,}"}
        yield row | {"s": seconds, "stability, s": stability, "MB": memory}
