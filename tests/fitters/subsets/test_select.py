"""``select`` against one least-squares solve per model and bag."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import comb, softmax

import bayesbag as bb
from bayesbag.conjugate import GPrior, NormalInverseGamma
from tests import oracles


def simulated(seed=0, rows=24):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(2, 1, (rows, 3)), columns=["a", "b", "y"])
    data["f"] = ["rare", *np.resize(["p", "q", "r"], rows - 1)]
    data["y"] += data.a + (data.f == "p")
    return data


@given(
    st.integers(0, 1000),
    st.sampled_from([GPrior(), GPrior(7), NormalInverseGamma(0.3, 2, 1.5)]),
    st.sampled_from(["uniform", "beta-binomial", 0.2]),
    st.sampled_from([(None, []), (2, []), (3, ["b"])]),
)
def test_equals_brute_force(seed, prior, model_prior, limits):
    data, (max_size, always) = simulated(seed), limits
    data["twice"] = 2 * data.b
    columns = {name: data[[name]].to_numpy() for name in ("a", "b", "twice")}
    columns["f"] = pd.get_dummies(data.f, drop_first=True).to_numpy(float)
    columns["a:b"] = columns["a"] * columns["b"]
    models = [
        terms
        for size in range((max_size or 5) + 1)
        for terms in itertools.combinations(columns, size)
        if set(always) <= set(terms) and ("a:b" not in terms or {"a", "b"} <= set(terms))
    ]
    sizes, free = np.array([len(terms) - len(always) for terms in models]), 5 - len(always)
    log_prior = {
        "uniform": 0 * sizes,
        "beta-binomial": -np.log(comb(free, sizes)),
        0.2: sizes * np.log(0.25),
    }
    options = {"prior": prior, "model_prior": model_prior, "max_size": max_size, "always": always}
    result = bb.select("y ~ a + b + twice + f + a:b", data, bags=9, random_seed=seed, **options)

    def evidence(terms, rows):
        x, y = (
            np.hstack([np.empty((24, 0)), *(columns[t] for t in terms)])[rows],
            data.y.to_numpy()[rows],
        )
        if isinstance(prior, GPrior):
            return oracles.g_prior_fit(x, y, prior.g)[0]
        return oracles.normal_inverse_gamma_fit(x, y, prior.precision, prior.shape, prior.scale)[0]

    bags = [np.arange(24).repeat(counts) for counts in (*result.counts.values, np.ones(24, int))]
    evidences = np.array([[evidence(terms, rows) for terms in models] for rows in bags])
    weights = softmax(evidences + log_prior[model_prior], 1)
    summary = result.summary(None).loc[[" + ".join(terms) or "(no terms)" for terms in models]]
    assert result.n_models == len(models)
    np.testing.assert_allclose(summary.weight, weights[:-1].mean(0), atol=1e-10)
    np.testing.assert_allclose(summary.mcse, weights[:-1].std(0, ddof=1) / 3, atol=1e-8)
    np.testing.assert_allclose(summary.standard_weight, weights[-1], atol=1e-10)
    assert np.ptp(summary.standard_log_evidence - evidences[-1]) < 1e-8
    members = np.array([[term in terms for term in columns] for terms in models])
    np.testing.assert_allclose(
        result.inclusion().bagged, weights[:-1].mean(0) @ members, atol=1e-10
    )


@pytest.mark.parametrize("prior", [GPrior(), NormalInverseGamma(0.3, 2, 1.5)])
def test_averaged_coefficients_and_predictions(prior):
    data = simulated().assign(c=lambda d: d.a**2, d=lambda d: np.sin(d.b))
    result = bb.select("y ~ a + b + c + d", data, prior=prior, bags=5, random_seed=1)
    x, moments = data[list("abcd")].to_numpy(), []
    for counts in result.counts.values:
        rows, fits = np.arange(24).repeat(counts), []
        for chosen in itertools.product([False, True], repeat=4):
            own, y = x[rows][:, list(chosen)], data.y.to_numpy()[rows]
            fit = (
                oracles.g_prior_fit(own, y)
                if isinstance(prior, GPrior)
                else oracles.normal_inverse_gamma_fit(own, y, 0.3, 2, 1.5)
            )
            padded = np.zeros((2, 5))
            padded[:, [True, *chosen]] = fit[1], fit[1] ** 2 + fit[2]
            fits.append((fit[0], padded))
        moments.append(np.tensordot(softmax([fit[0] for fit in fits]), [fit[1] for fit in fits], 1))
    mean, square = np.mean(moments, 0)
    np.testing.assert_allclose(
        result.coefficients()[["mean", "sd"]].T, [mean, np.sqrt(square - mean**2)], rtol=1e-8
    )
    np.testing.assert_allclose(result.predict(data[:3])["mean"], mean[0] + x[:3] @ mean[1:])
    full = bb.conjugate.LinearRegression.from_formula("y ~ a + b + c + d", data, prior=prior)
    assert result.summary(None).standard_log_evidence["a + b + c + d"] == pytest.approx(
        full.log_evidence()[0]
    )


def test_uscrime_reference(table):
    result = bb.select("y ~ .", table("uscrime"), bags=64, random_seed=1)
    reference = [0.74602, 0.16733, 0.89068, 0.85452, 0.29012, 0.15332, 0.31020, 0.19816]
    reference += [0.14828, 0.21698, 0.46919, 0.28328, 0.99012, 0.67934, 0.16828]
    np.testing.assert_allclose(result.inclusion().standard, reference, atol=6e-6)
    assert result.summary().standard_weight.max() == pytest.approx(0.040305, abs=1e-6)
    assert result.scheme == bb.Bootstrap(39)
    held = result.credible_set(0.5).weight
    assert held[:-1].sum() < 0.5 <= held.sum()


def inclusion(data, formula="y ~ .", **options):
    result = bb.select(formula, data, bags=20, random_seed=1, **options)
    return result.inclusion().drop(columns="decision")


def test_the_g_prior_ignores_units_origin_and_reference_level():
    data = simulated()
    changed = data.assign(
        a=data.a * 1e6, b=data.b + 1e9, y=data.y + 1e9, f=data.f.replace("p", "z")
    )
    np.testing.assert_allclose(inclusion(changed), inclusion(data), atol=1e-5)


def test_copies_constants_and_more_predictors_than_rows():
    table = inclusion(simulated().assign(copy=lambda d: d.a, constant=0.1, remark="none"))
    np.testing.assert_allclose(table.loc["copy"], table.loc["a"])
    assert list(table.bagged[["constant", "remark"]]) == pytest.approx([0.5, 0.5])
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(7, 10))).rename(columns={0: "y"})
    result = bb.select("y ~ .", wide, bags=20, scheme=bb.Subbag(5), random_seed=1)
    summary = result.summary(None)
    assert summary.weight.sum() == pytest.approx(1)
    assert not summary.weight[summary.index.str.count(r"\+") >= 3].any()


def test_odd_names_are_shown_as_typed_and_never_run():
    names = [
        "größe (cm)",
        "a.b",
        "<b>x</b>",
        "=1+1",
        "$a_b$",
        "1/0",
        "a:b",
        "log",
        "__import__('os').abort()",
    ]
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 10)), columns=[*names, "y"])
    assert list(inclusion(data).index) == names
    assert inclusion(data, "y ~ I(`a.b` ** 2) + np.sin(`1/0`)").index[0].startswith("I(")
    for formula in ("y ~ {__import__('os').getcwd()}", "y ~ np.load('x')", "y ~ eval('1')"):
        with pytest.raises(ValueError, match=r"formula may use|Unknown function"):
            inclusion(data, formula)


def test_missing_values():
    data = simulated().assign(unused=np.nan)
    data.loc[[2, 5], "a"] = np.nan
    with pytest.raises(ValueError, match="2 in 'a'"):
        inclusion(data, "y ~ a + b")
    dropped = inclusion(data, "y ~ a + b", missing="drop", strata=np.arange(24) % 2)
    pd.testing.assert_frame_equal(
        dropped, inclusion(data.drop([2, 5]), "y ~ a + b", strata=data.drop([2, 5]).index % 2)
    )


@pytest.mark.parametrize(
    ("change", "formula", "message"),
    [
        ({"name": [f"n{k}" for k in range(24)]}, "y ~ .", "'name' has 24 different"),
        ({"id": np.arange(1, 25)}, "y ~ .", "'id'"),
        ({"a": ["1,5", *map(str, range(23))]}, "y ~ .", "row 0 has '1,5'"),
        ({"y": 3.0}, "y ~ .", "constant"),
        ({}, "y ~ log(a - 3)", "finite"),
        ({"height": 1}, "y ~ hieght", "Did you mean 'height'"),
        ({}, "y ~ a +* b", "Cannot read the formula"),
        ({}, "a + b", "one response"),
        ({}, "y ~ y + a", "both sides"),
    ],
)
def test_refusals(change, formula, message):
    with pytest.raises(ValueError, match=message):
        inclusion(simulated().assign(**change), formula)


@pytest.mark.parametrize(
    ("dtype", "low", "high", "term"),
    [
        ("int32", 2e4, 2e5, "I(u**2)"),
        ("int8", 10, 90, "u:v"),
        ("int64", 1e6, 9e6, "I(u^3)"),
    ],
)
def test_integers_select_and_predict_as_floats_do(dtype, low, high, term):
    rng = np.random.default_rng(0)
    u, v = rng.uniform(low, high, (2, 80)).round()
    signal = {"I(u**2)": u**2, "u:v": u * v, "I(u^3)": u**3}[term]
    floats = pd.DataFrame({"u": u, "v": v, "y": 20 * signal / signal.std() + rng.normal(size=80)})
    whole = floats.astype({"u": dtype, "v": dtype})
    ours, theirs = (
        bb.select(f"y ~ u + v + {term}", data, bags=20, random_seed=1) for data in (whole, floats)
    )
    assert ours.inclusion().bagged.iloc[-1] > 0.99
    np.testing.assert_allclose(ours.predict(whole), theirs.predict(floats), atol=1e-9)


def test_interactions_that_share_a_slope_in_either_order():
    data = simulated().assign(g=list("uv" * 12), h=list("sst" * 8))
    own = [pd.get_dummies(data[name]).to_numpy() * data[["b"]].to_numpy() for name in "gh"]
    models = [np.empty((24, 0)), *own, np.hstack(own)]
    weights = softmax([oracles.g_prior_fit(x, data.y.to_numpy())[0] for x in models])
    for formula in ("y ~ g:b + h:b", "y ~ h:b + g:b"):
        found = inclusion(data, formula).standard[["g:b", "h:b"]]
        np.testing.assert_allclose(found, weights[1:3] + weights[3])


def test_numbered_columns_a_column_named_intercept_and_an_unseen_level():
    data = simulated().assign(cyl=[4, 6, 8] * 8)
    odd = data[["a", "b", "cyl", "y"]].set_axis([1, "Intercept", 0, "y"], axis=1)
    assert list(inclusion(odd).index) == ["1", "Intercept", "0"]
    np.testing.assert_allclose(inclusion(odd), inclusion(data, "y ~ a + b + cyl"))
    with pytest.raises(ValueError, match=r"Unknown level of 'C\(cyl\)'.*: 5"):
        bb.select("y ~ a + C(cyl)", data, bags=2).predict(data.assign(cyl=5))
