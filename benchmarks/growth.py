"""How each method of each result grows with its input, and what it costs to be refused."""

import gzip
import resource
import signal
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.tools import in_fresh_process, timed

USUAL = {"rows": 2000, "bags": 1000, "columns": 5, "levels": 50}
GROWN = {
    "regression": ("rows", "bags", "columns"),
    "levels": ("rows", "bags", "levels"),
    "comparison": ("rows", "bags", "columns"),
    "selection": ("rows", "bags", "columns"),
    "function": ("rows", "bags", "columns"),
    "hierarchy": ("rows", "bags", "levels"),
}
LEAST_SECONDS = 0.1
"""A quicker call is mostly noise, and counts as taking so long."""
CAP_BYTES, CAP_SECONDS = 2 * 10**9, 5
"""A refusal that needs more ends the benchmark."""


def _fitted(kind, rows, bags, columns, levels):
    import bayesbag as bb

    rng, options = np.random.default_rng(0), {"bags": bags, "random_seed": 1}
    table = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    level = np.arange(rows) % levels
    table["y"] = table.x0 + rng.normal(0, 0.5, levels)[level] + rng.normal(size=rows)
    regression = bb.conjugate.LinearRegression.from_formula
    if kind == "regression":
        return bb.sample(regression("y ~ .", table), **options)
    if kind == "levels":
        return bb.sample(bb.conjugate.DirichletCategorical(level), **options)
    if kind == "comparison":
        return bb.compare({own: regression(own, table) for own in ("y ~ .", "y ~ x0")}, **options)
    if kind == "selection":
        return bb.select("y ~ .", table, method="search", **options)
    if kind == "function":
        return bb.bag(lambda x, counts: counts @ x, table.to_numpy(), vectorized=True, **options)
    import pymc as pm

    with pm.Model():
        effect = pm.HalfNormal("tau") * pm.Normal("z", shape=levels)
        pm.Normal("y", effect[level], 1.5, observed=table.y)
        return bb.sample(**options)


def _seconds(kind, sizes):
    import bayesbag as bb

    seconds, fit = timed(lambda: _fitted(kind, **sizes))
    first = fit.leading_rows()[:1] if isinstance(fit, bb.BaggedPosterior) else []
    with tempfile.TemporaryDirectory() as folder:
        calls = {
            "print": lambda: repr(fit),
            "summary": fit.summary,
            "stability": lambda: fit.stability(*first),
            "score": getattr(fit, "score", None),
            "predict": getattr(fit, "predict", None) if kind != "levels" and first else None,
            "idata": first and (lambda: fit.idata),
            "extend": lambda: fit.extend(100),
            "save": lambda: fit.save(f"{folder}/fit.nc"),
            "load": lambda: bb.load(f"{folder}/fit.nc"),
            "report": lambda: fit.report(f"{folder}/fit.html"),
        }
        return {"fit": seconds} | {name: timed(call)[0] for name, call in calls.items() if call}


def _grown(kind):
    _seconds(kind, USUAL | {"bags": 50})
    usual, rows = _seconds(kind, USUAL), []
    for size in GROWN[kind]:
        grown = _seconds(kind, USUAL | {size: 10 * USUAL[size]})
        ratios = {name: grown[name] / max(usual[name], LEAST_SECONDS) for name in usual}
        worst, slowest = max(ratios, key=ratios.get), max(grown, key=grown.get)
        rows.append(
            {"result": kind, "ten times the": size, "grows most": worst, "by": ratios[worst]}
            | {"slowest": slowest, "its seconds": grown[slowest]}
        )
    return rows


def tenfold(kinds=GROWN):
    for kind in kinds:
        rows, memory = in_fresh_process(_grown, kind)
        yield from (row | {"peak MB": memory} for row in rows)


def _refused(case):
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    import pymc as pm

    import bayesbag as bb
    from bayesbag.inputs.column_types import Spelling
    from bayesbag.inputs.files import read_table

    rng, conjugate = np.random.default_rng(0), bb.conjugate
    y, wide = rng.normal(size=6000), pd.DataFrame(rng.normal(size=(300, 2500))).add_prefix("x")
    levels = pd.DataFrame({"y": y, "g": pd.Categorical(np.arange(6000) // 2)})
    with pm.Model() as model, tempfile.TemporaryDirectory() as folder:
        pm.Normal("y", pm.Normal("mu", shape=6000), observed=y)
        packed = Path(folder) / "data.csv.gz"
        packed.write_bytes(gzip.compress(b"1,2\n" * 2**20) * (1000 if "text" in case else 1))
        calls = {
            "bags": lambda: bb.sample(conjugate.Normal(y), bags=10**7),
            "all bags": lambda: bb.sample(conjugate.Normal(y), bags="all"),
            "draws": lambda: bb.sample(model, bags=10**5),
            "sums": lambda: bb.sample(conjugate.DirichletCategorical(levels.g), bags=10**6),
            "outputs": lambda: bb.bag(lambda rows: y, y, bags=10**6),
            "columns": lambda: conjugate.LinearRegression(wide, y[:300]),
            "a factor's columns": lambda: conjugate.LinearRegression.from_formula("y ~ g", levels),
            "terms": lambda: bb.select("x0 ~ .", wide),
            "enumeration": lambda: bb.select("x0 ~ .", wide.iloc[:, :40], method="enumerate"),
            "4 GB of packed text": lambda: read_table(packed, "utf-8", None, Spelling()),
        }

        def refusal():
            signal.alarm(CAP_SECONDS)
            try:
                calls[case]()
            except ValueError as error:
                return str(error)
            finally:
                signal.alarm(0)
            raise AssertionError(f"Too many {case} were not refused.")

        return list(calls) if not case else timed(refusal)


def refusals():
    for case in in_fresh_process(_refused, "")[0]:
        (seconds, words), memory = in_fresh_process(_refused, case)
        yield {"too many": case, "seconds": seconds, "peak MB": memory, "error": words[:70]}
