"""A small result of each kind, made through the public names alone.

``python tests/saved/examples.py FOLDER`` writes the files of a new format version. The files that
are here already must never be written again: they stand for what users saved.
"""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

import bayesbag as bb

DATA = pd.DataFrame(np.sin(np.arange(36.0) ** 2).reshape(12, 3), columns=list("aby")).round(3)
SITES = DATA.assign(site=pd.Categorical(list("uvw") * 4))
AGES = SITES.assign(age=np.arange(20, 80, 5, dtype="int8"), half=list("pq" * 6))


def weighted_mean(data, counts):
    return counts @ data / counts.sum(1)


def column_means(rows):
    return rows.mean()


MODELS = {
    "posterior": bb.conjugate.Normal(DATA.y),
    "comparison": {sd: bb.conjugate.NormalMean(DATA.y, sigma=sd) for sd in (0.5, 1)},
    "selection": None,
    "output": (weighted_mean, DATA.y.to_numpy()),
}
EXAMPLES = {
    "posterior": lambda bags, **more: bb.sample(
        MODELS["posterior"], bags=bags, draws=8, random_seed=1, **more
    ),
    "comparison": lambda bags, **more: bb.compare(
        MODELS["comparison"], bags=bags, random_seed=1, **more
    ),
    "selection": lambda bags, **more: bb.select("y ~ .", DATA, bags=bags, random_seed=1, **more),
    "output": lambda bags, **more: bb.bag(
        *MODELS["output"],
        space=bb.spaces.Interval(-1, 1),
        vectorized=True,
        bags=bags,
        random_seed=1,
        **more,
    ),
}


def pymc_model(kind="mean"):
    import pymc as pm

    with pm.Model() as model:
        if kind == "mean":
            pm.Normal("y", pm.Normal("mu"), observed=DATA.y)
        elif kind == "hierarchy":
            effect = pm.Normal("effect", 0, pm.HalfNormal("mu"), shape=3)
            pm.Normal("y", effect[np.arange(12) % 3], observed=DATA.y)
        elif kind == "modes":
            pm.Cauchy("y", pm.Normal("mu", 0, 4), 1, observed=DATA.y + np.tile([-3, 3], 6))
        else:
            pm.Normal("y", pm.Bernoulli("mu", 0.5) / 4, observed=DATA.y)
    return model


def _mixed_models():
    return {"sampled": pymc_model(), "exact": bb.conjugate.NormalMean(DATA.y, sigma=2)}


def _sampled(kind, **options):
    return bb.sample(pymc_model(kind), bags=16, draws=8, random_seed=1, cores=1, **options)


# What the five plain examples leave out: each method's plan, each scheme, and each optional part.
# A name gives the result, and what was bagged.
VARIANTS = {
    "hierarchy": (
        lambda: _sampled("hierarchy", groups=SITES.site, var_names=["mu", "effect"]),
        lambda: pymc_model("hierarchy"),
    ),
    "modes": (lambda: _sampled("modes"), lambda: pymc_model("modes")),
    "discrete": (lambda: _sampled("discrete"), lambda: pymc_model("discrete")),
    "mixed_comparison": (
        lambda: bb.compare(_mixed_models(), model_prior=[1, 3], bags=16, random_seed=1),
        _mixed_models,
    ),
    "derived": (
        lambda: EXAMPLES["posterior"](16, scheme=bb.PoissonBootstrap(2), strata=SITES.site).derive(
            ratio=lambda post: post["mu"] / post["sigma"]
        ),
        lambda: MODELS["posterior"],
    ),
    "given_counts": (
        lambda: EXAMPLES["posterior"](np.arange(16 * 12).reshape(16, 12) % 5),
        lambda: MODELS["posterior"],
    ),
    "every_subbag": (
        lambda: bb.select(
            "y ~ a + site",
            SITES,
            prior=bb.conjugate.NormalInverseGamma(0.1),
            always="a",
            bags="all",
            scheme=bb.Subbag(10),
            random_seed=1,
        ),
        lambda: None,
    ),
    # Format 1 overflowed the square, and took a column from the second interaction.
    "misread": (
        lambda: bb.select("y ~ I(age**2) + site:a + half:a", AGES, bags=16, random_seed=1),
        lambda: None,
    ),
    "series": (
        lambda: bb.bag(
            column_means,
            DATA,
            space=bb.spaces.Mahalanobis(np.eye(3), 2),
            scheme=bb.BernoulliSubbag(0.9),
            bags=32,
            random_seed=1,
            cores=1,
        ),
        lambda: (column_means, DATA),
    ),
}


def _scored(result):
    result.score(), result.predictive_check()
    return result


def _regression():
    return bb.conjugate.LinearRegression.from_formula("y ~ a + site", SITES)


def _hierarchies():
    return {kind: pymc_model(kind) for kind in ("mean", "hierarchy")}


_TOTALS = bb.conjugate.BetaBinomial([10, 14], 40)
_COUNTS = DATA.assign(y=np.arange(12) % 5)
_FEW = {"bags": 32, "random_seed": 1, "cores": 1}

# What format 1 could not hold.
SINCE_FORMAT_2 = {
    "trials": (lambda: _scored(bb.sample(_TOTALS, **_FEW)), lambda: _TOTALS),
    "blocks": (
        lambda: bb.bag(column_means, DATA, groups=bb.Blocks(2), **_FEW),
        lambda: (column_means, DATA),
    ),
    "scored": (lambda: _scored(bb.sample(_regression(), **_FEW)), _regression),
    "search": (
        lambda: bb.select("y ~ .", DATA, prior=bb.conjugate.ZellnerSiow(), method="search", **_FEW),
        lambda: None,
    ),
    "counts": (lambda: bb.select("y ~ .", _COUNTS, family="poisson", **_FEW), lambda: None),
    "nested": (lambda: bb.compare(_hierarchies(), bags=16, random_seed=1), _hierarchies),
}


def make_clipped_model(limit=10, output_limit=10):
    """Return a regression whose clipping has no effect near its initial point."""
    import pymc as pm

    with pm.Model() as model:
        slope = pm.Normal("mu", 0, 10)
        pm.Deterministic("capped", pm.math.minimum(slope, output_limit))
        mean = pm.math.clip(slope * DATA.a.to_numpy(), -limit, limit)
        pm.Normal("y", mean, 0.5, observed=6 * DATA.a + DATA.y)
    return model


def make_clipped_comparison(limit=10):
    exact = bb.conjugate.NormalMean(6 * DATA.a + DATA.y, sigma=2)
    return {"exact": exact, "clipped": make_clipped_model(limit)}


def make_spike_and_slab_model(shift=0):
    """Return a regression whose predictor is switched off at its initial point."""
    import pymc as pm

    with pm.Model() as model:
        slope = pm.Bernoulli("included", 0.3) * pm.Normal("mu", 0, 10)
        pm.Normal("y", slope * np.roll(DATA.a, shift), 0.5, observed=6 * DATA.a + DATA.y)
    return model


# Models that only an identity tells from their neighbours.
SINCE_FORMAT_3 = {
    "clipped": (lambda: bb.sample(make_clipped_model(), draws=8, **_FEW), make_clipped_model),
    "clipped_comparison": (
        lambda: bb.compare(make_clipped_comparison(), bags=16, random_seed=1),
        make_clipped_comparison,
    ),
    "spike_and_slab": (
        lambda: bb.sample(make_spike_and_slab_model(), draws=8, **_FEW),
        make_spike_and_slab_model,
    ),
}

# Runs of two blocks or more, so that a checkpoint can stop short.
CHECKPOINTED = {
    "posterior": lambda **more: EXAMPLES["posterior"](520, **more),
    "comparison": lambda **more: EXAMPLES["comparison"](520, **more),
    "selection": lambda **more: EXAMPLES["selection"](140, **more),
    "series": lambda **more: bb.bag(column_means, DATA, bags=40, random_seed=1, cores=1, **more),
    "pymc": lambda **more: bb.sample(pymc_model(), bags=140, draws=8, random_seed=1, **more),
}


def stability_of(result):
    if not isinstance(result, bb.BaggedPosterior):
        return result.stability()
    rows = result.summary().index
    return result.stability("mu" if "mu" in rows else rows[0])


def write_samples(folder):
    makers = {name: lambda make=make: make(32) for name, make in EXAMPLES.items()}
    makers["pymc"] = lambda: bb.sample(pymc_model(), bags=32, draws=8, random_seed=1)
    makers |= {name: pair[0] for name, pair in (VARIANTS | SINCE_FORMAT_2 | SINCE_FORMAT_3).items()}
    for name, make in makers.items():
        if not (path := folder / f"{name}.nc").exists():
            result = make()
            stability_of(result)
            result.save(path)
            result.summary().to_csv(folder / f"{name}.csv")
            stability_of(result).table.to_csv(folder / f"{name}.stability.csv")
    for name, make in CHECKPOINTED.items():
        if not (path := folder / f"{name}.checkpoint").exists():
            make(checkpoint=path).summary().to_csv(folder / f"{name}.resumed.csv")
            # What a kill leaves: the fit to all the data, and not every block.
            with closing(sqlite3.connect(path, isolation_level=None)) as database:
                database.execute(
                    "DELETE FROM blocks WHERE name != 'standard' AND name NOT LIKE '0:%'"
                )
                database.execute("VACUUM")


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]))
