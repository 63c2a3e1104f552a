"""A variable's name leaves every result the same."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesbag as bb

ROW_COUNT = 240
RNG = np.random.default_rng(0)
X = RNG.normal(size=ROW_COUNT)
GROUPS = np.arange(ROW_COUNT) % 6
Y = X + RNG.normal(0, 0.7, 6)[GROUPS] + (np.arange(ROW_COUNT) >= 100) + RNG.normal(size=ROW_COUNT)

PLAIN_NAMES = ("slope", "scale", "latent", "x", "y")
UNUSUAL_NAMES = ("float", "1|g_sigma", "b, c", "log(x) ~ 1", "b, c_observed")
IMPUTATION_NAMES = ("y_unobserved", "position", "f8", "counts", "y_observed")
"""These look like the parts of an imputed variable, and like the engine's own inputs."""


def build_model(kind, names):
    slope_name, scale_name, latent_name, predictor_name, response_name = names
    with pm.Model() as model:
        mean = pm.Normal(slope_name) * pm.Data(predictor_name, X)
        scale = pm.HalfNormal(scale_name)
        if kind == "continuous":
            mean += pm.Normal(latent_name)
        elif kind == "discrete":
            mean += pm.DiscreteUniform(latent_name, 0, 20) / 20
        else:
            mean += pm.Normal(latent_name, 0, scale, shape=6)[pm.Data("group", GROUPS)]
        pm.Normal(response_name, mean, 1 if kind == "hierarchical" else scale, observed=Y)
    return model


def compute_results(verb, kind, names, path):
    """Return the numbers in each table that the result offers."""
    model = build_model(kind, names)
    options = {"bags": 32 if verb == "sample" else 8, "random_seed": 1, "cores": 1}
    if verb == "sample":
        result = bb.sample(model, **options)
        new_rows = {names[3]: X[::-1]} | ({"group": GROUPS} if kind == "hierarchical" else {})
        tables = [
            result.stability([names[0]]),
            result.summary(names[2]),
            result.predict(new_rows).summary(),
            result.score(new_rows | {names[4]: Y}).summary(),
        ]
    else:
        model = {kind: model, "continuous": build_model("continuous", names)}
        result = bb.compare(model, **options)
        tables = []
    result.save(path)
    tables += [result.summary(), bb.load(path, model=model).summary()]
    return [table.select_dtypes("number").to_numpy() for table in tables]


@pytest.mark.parametrize(
    ("verb", "kind"),
    [
        ("sample", "continuous"),
        ("sample", "discrete"),
        ("sample", "hierarchical"),
        ("compare", "hierarchical"),
    ],
)
def test_a_variable_name_leaves_every_result_the_same(verb, kind, tmp_path):
    expected = compute_results(verb, kind, PLAIN_NAMES, tmp_path / "plain.nc")
    name_sets = [UNUSUAL_NAMES, IMPUTATION_NAMES] if kind == "continuous" else [UNUSUAL_NAMES]
    for index, names in enumerate(name_sets):
        actual = compute_results(verb, kind, names, tmp_path / f"{index}.nc")
        for actual_table, expected_table in zip(actual, expected, strict=True):
            np.testing.assert_allclose(actual_table, expected_table, rtol=1e-6, atol=1e-9)


def test_compare_weighs_a_bambi_model_with_group_effects():
    bambi = pytest.importorskip("bambi")
    table = pd.DataFrame({"y": Y, "x": X, "Subject": GROUPS.astype(str)})
    formulas = {"pooled": "y ~ x", "grouped": "y ~ x + (1|Subject)"}
    models = {name: bambi.Model(formula, table) for name, formula in formulas.items()}
    summary = bb.compare(models, bags=8, random_seed=1, cores=1).summary()
    # The group effects explain a fifth of the residual variance of 240 rows.
    assert summary.loc["grouped", "standard_weight"] > 0.99
    assert summary.loc["grouped", "weight"] > 0.9
