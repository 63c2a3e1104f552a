"""Scores of closed forms and selections, against deleting each unit and bagging again."""

import itertools

import arviz as az
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp, softmax

import bayesbag as bb
from bayesbag import conjugate
from tests.oracles import g_prior_fit, normal_inverse_gamma_fit, words

PRIOR = {"precision": 0.1, "shape": 2.0, "scale": 1.5}


def regression_table(rows, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(rows, 3)), columns=[*"abc"])
    return data.assign(y=1 + data.a + rng.standard_t(3, rows), g=np.arange(rows) % 6)


def regression(data, formula="y ~ a + b", prior=None):
    prior = prior or conjugate.NormalInverseGamma(**PRIOR)
    return conjugate.LinearRegression.from_formula(formula, data, prior=prior)


def evidence(data, columns="ab"):
    return normal_inverse_gamma_fit(data[[*columns]].to_numpy(), data.y.to_numpy(), **PRIOR)[0]


def predictive(rest, held, columns="ab"):
    return evidence(pd.concat([rest, held]), columns) - evidence(rest, columns)


def g_prior_predictive(rest, held, columns):
    """The evidence of ``rest``, and the joint Student t density of ``held``."""
    x, y, m = rest[[*columns]].to_numpy(), rest.y.to_numpy(), len(rest)
    log_evidence, means, _ = g_prior_fit(x, y)
    shrink, centred, new = m / (1 + m), x - x.mean(0), held[[*columns]].to_numpy()
    squares = m * y.var() - means[1:] @ centred.T @ (y - y.mean())
    leverage = (new - x.mean(0)) @ np.linalg.pinv(centred.T @ centred) @ (new - x.mean(0)).T
    shape = squares / (m - 1) * (np.eye(len(new)) + 1 / m + shrink * leverage)
    return log_evidence, stats.multivariate_t(means[0] + new @ means[1:], shape, m - 1).logpdf(
        held.y
    )


def assert_within_error(score, kind, expected, other_error=0.0):
    table, total, expected = score.table, score.summary().loc[kind], np.asarray(expected)
    scores = (table[kind] - expected) / np.hypot(table[f"{kind}_mcse"], other_error)
    assert abs(scores).max() < 5
    assert (scores**2).mean() < 2.5
    both = np.hypot(total["mcse"], np.linalg.norm(other_error))
    assert abs(total["score"] - np.sum(expected * table.get("trials", 1))) < 3.5 * both


def bagged_again(density, data, unit, size, bags, rng):
    """The log mean density over fresh bootstrap bags of the other rows, and its error."""
    rest, held = data.drop(index=unit), data.loc[[unit]]
    each = np.exp(
        [density(rest.iloc[rng.integers(len(rest), size=size)], held) for _ in range(bags)]
    )
    return np.log(each.mean()), each.std() / each.mean() / bags**0.5


def test_a_conjugate_score_is_that_of_deleting_the_row_and_bagging_again():
    y, rng = np.array([0, 0, 1, 0, 9, 2, 0, 6, 1, 3, 0, 2] * 2), np.random.default_rng(0)
    score = bb.sample(conjugate.GammaPoisson(y, shape=1, rate=1), random_seed=1).score()

    def density(totals, rows, count):
        return stats.nbinom.pmf(count, 1 + totals, (1 + rows) / (2 + rows))

    again = [
        np.log(density(rng.choice(np.delete(y, row), (40_000, 24)).sum(1), 24, y[row]).mean())
        for row in range(24)
    ]
    assert_within_error(score, "bagged", again)
    assert np.allclose(score.table["standard"], np.log(density(y.sum() - y, 23, y)))
    assert not score.table["standard_mcse"].any()


def test_the_stated_error_of_a_total_is_its_spread_over_seeds():
    model = regression(regression_table(40))
    scores = [bb.sample(model, bags=320, random_seed=seed).score() for seed in range(40)]
    spread = np.std([score.difference for score in scores])
    assert 0.7 < np.sqrt(np.mean([s.mcse["difference"] ** 2 for s in scores])) / spread < 1.4


@pytest.mark.parametrize("groups", [None, "g"])
@pytest.mark.parametrize("improper", [False, True])
def test_over_all_bags_the_score_is_exact(groups, improper):
    data = regression_table(18 if groups else 9)
    model = regression(data, prior=conjugate.GPrior() if improper else None)
    size = 3 if groups else 6
    score = bb.sample(model, groups=groups, scheme=bb.Subbag(size), bags="all").score()
    unit = data.g if groups else data.index.to_series()

    def density(rest, held):
        return g_prior_predictive(rest, held, "ab")[1] if improper else predictive(rest, held)

    for label in (0, 4):
        held, others = data[unit == label], set(unit) - {label}
        each = [density(data[unit.isin(own)], held) for own in itertools.combinations(others, size)]
        found = score.table.loc[label]
        assert found["bagged"] == pytest.approx(logsumexp(each) - np.log(len(each)))
        assert found["standard"] == pytest.approx(density(data[unit != label], held))
    assert score.mcse["difference"] < 1e-9


MODELS = {
    "normal": lambda y: conjugate.Normal(y, prior_mean=1, prior_scale=2),
    "normal mean": lambda y: conjugate.NormalMean(y, sigma=2, prior_mean=0, prior_sd=3),
    "poisson": lambda y: conjugate.GammaPoisson(y, rate=1),
    "exponential": lambda y: conjugate.GammaExponential(y, rate=1),
    "binomial": lambda y: conjugate.BetaBinomial(y, 9),
    "categories": lambda y: conjugate.DirichletCategorical(pd.Categorical(y, range(10))),
}


@given(st.sampled_from(list(MODELS)), st.lists(st.integers(0, 9), min_size=16, max_size=20))
def test_a_density_is_a_ratio_of_evidences(name, values):
    build, y = MODELS[name], np.array([*values, 0, 9])
    fit = bb.sample(build(y[1:]), bags=np.ones((16, len(y) - 1), int), units="rows")
    new = fit.score(y[:1]).table.loc[0]
    expected = build(y).log_evidence() - build(y[1:]).log_evidence()
    assert np.allclose(new[["bagged", "standard"]], expected)
    left_out = bb.sample(build(y), bags=200, units="rows", random_seed=0).score()
    assert np.allclose(left_out.table.loc[0, "standard"], expected)


def test_trials_are_scored_like_the_rows_that_they_stand_for():
    totals = bb.sample(conjugate.BetaBinomial([30], [100]), bags=4000, random_seed=1).score()
    rows = bb.sample(conjugate.BetaBinomial([1] * 30 + [0] * 70), random_seed=1).score()
    assert totals.table["trials"].tolist() == [30, 70]
    assert np.allclose(totals.table["standard"], np.log([30 / 101, 70 / 101]))
    assert np.allclose(totals.summary()["score"], rows.summary()["score"], atol=0.15)
    assert np.allclose(totals.summary().loc["standard"], rows.summary().loc["standard"])
    assert len(az.compare({"totals": totals.standard, "rows": rows.standard})) == 2


def test_new_rows_are_scored_by_every_bag():
    data, new = regression_table(30), regression_table(3, 1).set_axis([*"xyz"])
    fit = bb.sample(regression(data), bags=32, random_seed=1)
    each = [predictive(data.loc[data.index.repeat(c)], new[2:]) for c in fit.counts.to_numpy()]
    found = fit.score(new).table.loc["z"]
    assert found["bagged"] == pytest.approx(logsumexp(each) - np.log(32))
    assert found["standard"] == pytest.approx(predictive(data, new[2:]))


def test_a_comparison_weighs_its_models_within_each_bag():
    data, sets = regression_table(25), {"a": "a", "ab": "ab"}
    models = {name: regression(data, f"y ~ {'+'.join(own)}") for name, own in sets.items()}
    result = bb.compare(models, bags=64, model_prior=[1, 3], random_seed=1)
    score, held, counts = result.score(), data.loc[[3]], result.counts.to_numpy()

    def averaged(rest):
        weights = softmax([evidence(rest, own) for own in sets] + np.log([1, 3]))
        return weights @ np.exp([predictive(rest, held, own) for own in sets])

    each = [averaged(data.loc[data.index.repeat(c)]) for c in counts[counts[:, 3] == 0]]
    assert score.table.loc[3, "bagged"] == pytest.approx(np.log(np.mean(each)))
    assert score.table.loc[3, "standard"] == pytest.approx(np.log(averaged(data.drop(index=3))))
    own = result.posterior("ab").score().summary()["score"]
    assert np.allclose(score.models.loc["ab", ["bagged", "standard"]], own[:2])


def test_a_comparison_says_when_evidence_and_score_disagree():
    y = np.random.default_rng(0).normal(0.45, 1, 60)
    y += 0.45 - y.mean()

    def verdict(width):
        sds = {"null": 1e-6, "free": width}
        models = {
            n: conjugate.NormalMean(y, sigma=1, prior_mean=0, prior_sd=s) for n, s in sds.items()
        }
        return words(bb.compare(models, random_seed=1).score())

    assert "disagree: 'null' has the most weight, but 'free' predicts better" in verdict(1e6)
    assert "agree: 'free' has the most weight, and predicts best" in verdict(1)


@pytest.mark.parametrize("method", ["enumerate", "search"])
def test_a_selections_score_is_that_of_deleting_the_row_and_selecting_again(method):
    data, rng = regression_table(40), np.random.default_rng(1)
    score = bb.select(
        "y ~ a + b", data, method=method, scheme=bb.Bootstrap(33), random_seed=1
    ).score()

    def averaged(rest, held):
        logs = np.array([g_prior_predictive(rest, held, own) for own in ("", "a", "b", "ab")])
        return logsumexp(logs.sum(1)) - logsumexp(logs[:, 0])

    assert_within_error(
        score, "standard", [averaged(data.drop(index=row), data.loc[[row]]) for row in data.index]
    )
    for row in score.table["bagged"].sort_values().index[[1, 20]]:
        again, error = bagged_again(averaged, data, row, 33, 100, rng)
        found = score.table.loc[row]
        assert abs(found["bagged"] - again) < 3.5 * np.hypot(error, found["bagged_mcse"])


@pytest.mark.parametrize("family", ["gaussian", "bernoulli", "poisson", "negativebinomial"])
def test_a_large_selection_scores_like_the_true_model(family):
    rng, data = np.random.default_rng(0), regression_table(900)
    mean = np.exp(0.5 * data.a)
    truth = {
        "gaussian": stats.norm(mean * 0 + data.a, 2),
        "bernoulli": stats.bernoulli(mean / (1 + mean)),
        "poisson": stats.poisson(mean),
        "negativebinomial": stats.nbinom(2, 2 / (2 + mean)),
    }[family]
    data["y"] = truth.rvs(random_state=rng)
    best = getattr(truth, "logpdf" if family == "gaussian" else "logpmf")(data.y)
    selection = bb.select("y ~ a + b", data[:600], family=family, bags=128, random_seed=1)
    for score, own in ((selection.score(), best[:600]), (selection.score(data[600:]), best[600:])):
        assert np.allclose(score.summary()["score"][:2], own.sum(), atol=6)
        assert np.corrcoef(score.table["bagged"], own)[0, 1] > 0.97


def test_arviz_compares_scores():
    score = bb.sample(regression(regression_table(60)), random_seed=1).score()
    table = az.compare({"bagged": score.bagged, "standard": score.standard})
    # ArviZ 1 rounds its table.
    assert abs(table["elpd_diff"]).max() == pytest.approx(abs(score.difference), abs=0.051)
    assert table["dse"].max() == pytest.approx(score.difference_se, abs=0.051)
    assert "elpd_loo" in str(score.bagged)


def test_the_verdict_follows_the_difference():
    y = stats.norm.ppf(np.linspace(0.01, 0.99, 60))

    def verdict(sigma, scheme=None):
        model = conjugate.NormalMean(y, sigma=sigma, prior_mean=0, prior_sd=9)
        return words(bb.sample(model, scheme=scheme, random_seed=1).score())

    assert "Bagging predicts better" in verdict(0.2)
    assert "Neither clearly" in verdict(1)
    assert "Bagging predicts worse" in verdict(1.5, bb.Subbag(2))


def test_what_cannot_be_scored_is_refused():
    model = regression(regression_table(20))
    with pytest.raises(ValueError, match="at least 16 bags; this result has 5"):
        bb.sample(model, bags=5).score()
    counts = np.random.default_rng(0).integers(2, size=(64, 20)) | (np.arange(20) == 7)
    with pytest.raises(ValueError, match="omit row 7"):
        bb.sample(model, bags=counts).score()
    with pytest.raises(ValueError, match="var needs new data"):
        bb.sample(model, bags=64).score(var="y")


def test_a_score_is_saved_and_found_afresh_for_more_bags(tmp_path):
    models = {own: regression(regression_table(20), f"y ~ {own}") for own in "ab"}
    result = bb.compare(models, bags=64, random_seed=1)
    result.save(tmp_path / "before.nc")
    with pytest.raises(ValueError, match="does not hold its model"):
        bb.load(tmp_path / "before.nc").score()
    printout = repr(result.score())
    result.save(tmp_path / "after.nc")
    assert repr(bb.load(tmp_path / "after.nc").score()) == printout
    assert result.extend(64).score().bags == 128
