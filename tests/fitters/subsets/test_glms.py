"""Yes/no and counted responses, against SciPy's densities and optimiser."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, logsumexp, softmax

import bayesbag as bb
from tests.oracles import words

FORMULAS = {
    "bernoulli": "y ~ {}",
    "binomial": "p(y, n) ~ {}",
    "poisson": "y ~ {} + offset(log(n))",
    "negativebinomial": "y ~ {} + offset(log(n))",
}


def simulated(family, rows=60, terms=3, seed=0, strength=0.6):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, terms)) + 0.5 * rng.normal(size=(rows, 1))
    n, linear = rng.integers(1, 6, rows), strength * (x[:, 0] - 0.4 * x[:, 1]) - 0.3
    y = {
        "bernoulli": lambda: rng.binomial(1, expit(2 * linear)),
        "binomial": lambda: rng.binomial(n, expit(linear)),
        "poisson": lambda: rng.poisson(n * np.exp(linear / 2)),
        "negativebinomial": lambda: rng.poisson(n * np.exp(linear) * rng.gamma(2, 0.5, rows)),
    }[family]()
    return pd.DataFrame(3 * x + 10, columns=list("abcdefghijklm"[:terms])).assign(y=y, n=n)


class Model:
    """One model of some rows, from the manual's statement of it. Log alpha comes last."""

    def __init__(self, family, data, terms):
        self.family, self.y, self.n = family, data.y.to_numpy(), data.n.to_numpy()
        self.centre = data[list(terms)].to_numpy().mean(0)
        self.x, self.dispersed = data[list(terms)].to_numpy() - self.centre, family[0] == "n"
        if terms:
            null = Model(family, data, ())
            mean = null.mean(null.mode[None], null.x)[0]
            if family in ("bernoulli", "binomial"):
                information = mean * (1 - mean) * (self.n if family == "binomial" else 1)
            else:
                mean = mean * self.n
                information = mean / (1 + self.dispersed * mean / np.exp(null.mode[-1]))
            covariance = len(data) / information.mean() * np.linalg.inv(self.x.T @ self.x)
            self.prior = stats.multivariate_normal(cov=covariance)
        size = 1 + len(terms) + self.dispersed
        self.mode = optimize.minimize(lambda at: -self.density(at[None])[0], np.zeros(size)).x
        steps = 1e-3 * np.eye(size)
        corners = [(s * a + t * b) for a in steps for b in steps for s in (1, -1) for t in (1, -1)]
        values = self.density(self.mode + corners).reshape(size, size, 4)
        self.covariance = np.linalg.inv(-values @ [1, -1, -1, 1] / 4e-6)
        volume = np.linalg.slogdet(2 * np.pi * self.covariance)[1] / 2
        self.laplace = self.density(self.mode[None])[0] + volume

    def mean(self, at, x):
        linear = at[:, :1] + at[:, 1 : 1 + x.shape[1]] @ x.T
        return expit(linear) if self.family in ("bernoulli", "binomial") else np.exp(linear)

    def density(self, at):
        mean, slopes, alpha = self.mean(at, self.x), self.x.shape[1], np.exp(at[:, -1:])
        total = self.prior.logpdf(at[:, 1 : 1 + slopes]) if slopes else 0
        if self.dispersed:
            total = total + stats.norm.logpdf(at[:, -1], 0, 3)
            return total + stats.nbinom.logpmf(self.y, alpha, alpha / (alpha + self.n * mean)).sum(
                1
            )
        if self.family == "poisson":
            return total + stats.poisson.logpmf(self.y, self.n * mean).sum(1)
        trials = self.n if self.family == "binomial" else 1
        return total + stats.binom.logpmf(self.y, trials, mean).sum(1)

    def integrated(self):
        axes = np.meshgrid(*[np.linspace(-7, 7, 19)] * len(self.mode))
        root = np.linalg.cholesky(self.covariance)
        grid = self.mode + np.column_stack([axis.ravel() for axis in axes]) @ root.T
        return logsumexp(self.density(grid)) + np.log(np.diag(root) * 14 / 18).sum()


def subsets(terms):
    return [own for size in range(len(terms) + 1) for own in itertools.combinations(terms, size)]


def select(family, data, terms, **options):
    formula = FORMULAS[family].format(" + ".join(terms))
    return bb.select(formula, data, family=family, random_seed=1, **options)


@pytest.mark.parametrize("family", FORMULAS)
def test_evidence_agrees_with_numerical_integration(family):
    data = simulated(family)
    found = select(family, data, "ab", bags=2).summary()["standard_log_evidence"]
    for terms in [(), ("a",), ("b",)] + [("a", "b")] * (family != "negativebinomial"):
        model, ours = Model(family, data, terms), found[" + ".join(terms) or "(no terms)"]
        assert ours == pytest.approx(model.integrated(), abs=0.1)
        # Alpha is integrated by quadrature, which is better than Laplace.
        closer = model.integrated() if model.dispersed else model.laplace
        assert ours == pytest.approx(closer, abs=0.02 if model.dispersed else 0.005)


@pytest.mark.parametrize("family", FORMULAS)
def test_inclusion_coefficients_and_predictions_are_those_of_brute_force(family):
    data = simulated(family)
    counts = select(family, data, "abc", bags=3).counts.values
    members = np.array([[term in own for term in "abc"] for own in subsets("abc")])
    inclusion, moments, predictions = [], [], []
    for own in (*counts, np.ones(len(data), int)):
        models = [Model(family, data.loc[data.index.repeat(own)], t) for t in subsets("abc")]
        weights = softmax([model.laplace for model in models])
        inclusion.append(weights @ members)
        each, means = np.zeros((len(models), 2, 4)), []
        for model, member, slot in zip(models, members, each, strict=True):
            size = 1 + member.sum()
            change = np.eye(size)
            change[0, 1:] = -model.centre
            mean, covariance = change @ model.mode[:size], model.covariance[:size, :size]
            slot[:, [True, *member]] = mean, mean**2 + np.diag(change @ covariance @ change.T)
            new = data[list("abc")].to_numpy()[:5, member] - model.centre
            means.append(model.mean(model.mode[None], new)[0])
        moments.append(np.tensordot(weights, each, 1))
        predictions.append(weights @ means * (data.n[:5] if "offset" in FORMULAS[family] else 1))
    mean, square = np.mean(moments[:-1], 0)
    sd = np.sqrt(square - mean**2)
    for method, repeats, tolerance in (("enumerate", 20, 0.005), ("search", 100, 0.02)):
        result = select(family, data, "abc", bags=np.tile(counts, (repeats, 1)), method=method)
        found = result.inclusion()
        np.testing.assert_allclose(found.bagged, np.mean(inclusion[:-1], 0), atol=tolerance)
        np.testing.assert_allclose(found.standard, inclusion[-1], atol=tolerance)
        np.testing.assert_allclose((result.coefficients()["mean"] - mean) / sd, 0, atol=0.04)
        np.testing.assert_allclose(result.coefficients()["sd"], sd, rtol=0.04)
        predicted = result.predict(data[:5])
        np.testing.assert_allclose(predicted["mean"], np.mean(predictions[:-1], 0), rtol=0.02)
        np.testing.assert_allclose(predicted["standard_mean"], predictions[-1], rtol=0.02)


@pytest.mark.parametrize(
    ("family", "rows", "strength"),
    [
        ("bernoulli", 300, 0.6),
        ("bernoulli", 30, 3),
        ("poisson", 40, 4),
        ("negativebinomial", 50, 1),
    ],
)
def test_ranking_and_search_lose_nothing_against_fitting_every_model(family, rows, strength):
    """The fit to all the data fits every model, so it is the check of a bag that holds it all."""
    data, terms = simulated(family, rows, 9, strength=strength), "abcdefghi"
    exact = select(family, data, terms, bags=np.ones((1, rows), int)).inclusion()
    np.testing.assert_allclose(exact.bagged, exact.standard, atol=0.003)
    searched = select(family, data, terms, bags=np.ones((200, rows), int), method="search")
    for column in ("bagged", "standard"):
        np.testing.assert_allclose(searched.inclusion()[column], exact.standard, atol=0.02)


@pytest.mark.parametrize("method", ["enumerate", "search"])
def test_separated_bags_and_bags_with_no_event_stay_finite(method):
    data = simulated("bernoulli", 40).assign(rare=[1, 1] + [0] * 38, level=list("uv" * 19 + "ww"))
    data["split"] = np.where(data.a > 10, "yes", "no")
    for response, family in (("split", None), ("rare", None), ("rare", "poisson")):
        formula = f"{response} ~ a + b + level"
        result = bb.select(formula, data, family=family, method=method, bags=64, random_seed=1)
        assert np.isfinite(result.coefficients()).all(axis=None)
        assert result.predict(data)["mean"].between(0, 1e6 if family else 1).all()
        if response == "split":
            assert result.inclusion().bagged["a"] > 0.99
            assert "split = yes (Bernoulli)" in words(result)
    assert not (result.counts.values @ data.rare).all()


def test_an_offset_of_a_gaussian_response_is_taken_off_and_put_back():
    data = simulated("poisson").assign(y=lambda d: d.y + np.sin(d.c))
    with_offset = bb.select("y ~ a + b + offset(n)", data, bags=20, random_seed=1)
    by_hand = bb.select("I(y - n) ~ a + b", data, bags=20, random_seed=1)
    pd.testing.assert_frame_equal(with_offset.coefficients(), by_hand.coefficients())
    np.testing.assert_allclose(
        with_offset.predict(data)["mean"], by_hand.predict(data)["mean"] + data.n
    )


def test_a_count_fitted_as_gaussian_says_so():
    data = simulated("poisson")
    text = words(bb.select("y ~ a + b", data, bags=20))
    assert "y (Gaussian)" in text and "family='poisson' or family='negativebinomial'" in text
    assert "family=" not in words(bb.select("y ~ a + b", data, family="gaussian", bags=20))
    assert "y (Poisson)" in words(bb.select("y ~ a + b", data, family="poisson", bags=20))


def test_stability_agrees_with_real_deletions():
    data, options = simulated("bernoulli", 13, seed=3), {"bags": "all", "scheme": bb.Subbag(11)}
    whole = select("bernoulli", data, "abc", **options)
    weights, found = whole.summary(None)[["standard_weight", "weight"]], []
    for row in data.index:
        without = select("bernoulli", data.drop(row), "abc", **options).summary(None)
        found.append(abs(without[weights.columns] - weights).sum() / 2)
    np.testing.assert_allclose(whole.stability().table[["standard", "bagged"]], found, atol=0.01)


def test_one_newton_step_serves_for_the_rows_that_are_not_refitted():
    data = simulated("poisson", 150)
    whole = select("poisson", data, "abc", bags=16)
    counts = 1 - np.eye(150, dtype=int)
    moved = select("poisson", data, "abc", bags=counts).bag_inclusion() - whole.inclusion().standard
    np.testing.assert_allclose(whole.stability("b").table.standard, abs(moved.b), atol=0.004)


def test_refusals():
    data = simulated("poisson")
    with pytest.raises(ValueError, match="is for Gaussian ones"):
        select("poisson", data, "ab", prior=bb.conjugate.ZellnerSiow())
    with pytest.raises(ValueError, match="Did you mean 'poisson'"):
        bb.select("y ~ a", data, family="Poison")
    empty = data.assign(n=[0] * 59 + [2], y=[0] * 59 + [1])
    empty.loc[0, "n"] = 1
    with pytest.raises(bb.BagError, match="no trial"):
        select("binomial", empty, "ab", bags=50)
    with pytest.raises(bb.BagError, match="found no mode"):
        bb.select("y ~ a + offset(1e4 * b)", data, family="negativebinomial", bags=2)


def test_a_search_finds_a_factor_that_separates_some_bags():
    data = simulated("bernoulli", 80, 6).assign(g=np.resize(list("uvwxyzst"), 80))
    exact, found = (
        select("bernoulli", data, "abcdefg", bags=400, method=method).inclusion()
        for method in ("enumerate", "search")
    )
    assert exact.bagged["g"] > 0.05
    np.testing.assert_allclose(found.bagged, exact.bagged, atol=0.008)
