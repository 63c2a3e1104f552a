"""A regression on one predictor for each PyMC likelihood and Bambi family, with or without groups.

A case builds its model from a table, so that the table can be reordered, renamed or saved first.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from distributions import DISTRIBUTIONS, UNBATCHED
from scipy.special import expit

ROW_COUNT = 210
GROUP_COUNT = 7
BAMBI_PREFIX = "bambi."
PLAIN_NAMES = {"b": "b", "scale": "scale", "effect": "effect"}
AWKWARD_NAMES = {"b": "b, c", "scale": "1|g_sigma", "effect": "float"}


def make_predictors():
    """Return a table of ``x`` and the group ``g``, and each row's true linear predictor."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(-1, 1, ROW_COUNT).round(3)})
    table["g"] = rng.permutation(ROW_COUNT) % GROUP_COUNT
    return table, 0.4 * table["x"].to_numpy(), np.linspace(-0.5, 0.5, GROUP_COUNT)[table["g"]]


@dataclass(frozen=True)
class PymcCase:
    distribution: str
    has_groups: bool

    @property
    def has_mean(self):
        """Whether a mean of simulated responses estimates what is predicted."""
        return self.distribution not in ("Cauchy", "HalfCauchy", "VonMises")

    def _add_response(self, log_parameter, **options):
        if self.distribution in UNBATCHED:
            if self.has_groups:
                raise NotImplementedError("Its rows cannot have their own parameters.")
            log_parameter = log_parameter[0]
        arguments, keywords = DISTRIBUTIONS[self.distribution](pt.exp(log_parameter))
        return getattr(pm, self.distribution)("y", *arguments, **keywords, **options)

    @cached_property
    def _responses(self):
        _, line, effects = make_predictors()
        with pm.Model():
            response = self._add_response(
                pt.constant(line + self.has_groups * effects), size=ROW_COUNT
            )
        return pm.draw(response, random_seed=0, mode="FAST_COMPILE")

    @cached_property
    def table(self):
        responses = pd.DataFrame(self._responses.reshape(ROW_COUNT, -1)).add_prefix("y")
        return make_predictors()[0].join(responses)

    def make_new_data(self, table):
        columns = sorted(table.filter(regex=r"^y\d"), key=lambda name: int(name[1:]))
        y = table[columns].to_numpy().reshape(-1, *self._responses.shape[1:])
        new = {"y": y.astype(self._responses.dtype)}
        if self.distribution not in UNBATCHED:
            new["x"] = table["x"]
        return new | ({"g": table["g"]} if self.has_groups else {})

    def make_model(self, table, names=PLAIN_NAMES):
        data = self.make_new_data(table)
        with pm.Model() as model:
            x = pm.Data("x", data["x"]) if "x" in data else np.ones(1)
            # Starting at the true values keeps the data inside a support that moves with them.
            line = pm.Normal(names["b"], 0, 0.5, initval=0.4) * x
            if self.has_groups:
                scale = pm.Gamma(names["scale"], 4, 10)
                start = np.linspace(-0.5, 0.5, GROUP_COUNT)
                effects = pm.Normal(names["effect"], 0, scale, shape=GROUP_COUNT, initval=start)
                line = line + effects[pm.Data("g", data["g"])]
            self._add_response(line, observed=data["y"])
        return model

    def get_slope_name(self, names=PLAIN_NAMES):
        return names["b"]

    def compute_reference(self, idata):
        """Return PyMC's own log-likelihoods and simulated responses, each with draws first."""
        model = self.make_model(self.table)
        # PyMC computes log-likelihoods only for a model without initial values.
        model.rvs_to_initial_values.update(dict.fromkeys(model.free_RVs))
        options = {"model": model, "progressbar": False, "extend_inferencedata": False}
        logp = pm.compute_log_likelihood(idata, **options)["y"]
        simulated = pm.sample_posterior_predictive(idata, random_seed=1, **options)
        simulated = simulated["posterior_predictive"]["y"].values[0]
        if self.distribution in ("Categorical", "OrderedLogistic", "OrderedProbit"):
            simulated = np.eye(3)[simulated]
        return logp.values[0], simulated


def _draw_levels(rng, eta):
    return np.array(["a", "b", "c"])[np.digitize(eta + rng.logistic(size=len(eta)), [-0.7, 0.7])]


def _draw_counts(rng, eta):
    return rng.negative_binomial(3, 3 / (3 + 3 * np.exp(eta)))


def _draw_positives(rng, eta):
    return rng.gamma(4, np.exp(eta) / 4)


def _draw_successes(rng, eta):
    return rng.binomial(9, rng.beta(6 * expit(eta), 6 * expit(-eta)))


def _add_zeros(draw):
    return lambda rng, eta: draw(rng, eta) * (rng.random(len(eta)) < 0.7)


BAMBI_RESPONSES = {
    **dict.fromkeys(
        ("asymmetriclaplace", "exgaussian", "gaussian", "laplace", "t"),
        lambda rng, eta: rng.normal(eta, 0.5) + rng.exponential(1, len(eta)),
    ),
    **dict.fromkeys(("exponential", "gamma", "lognormal", "wald", "weibull"), _draw_positives),
    **dict.fromkeys(("hurdle_gamma", "hurdle_lognormal"), _add_zeros(_draw_positives)),
    **dict.fromkeys(("negativebinomial", "poisson"), _draw_counts),
    **dict.fromkeys(
        (
            "hurdle_negativebinomial",
            "hurdle_poisson",
            "zero_inflated_negativebinomial",
            "zero_inflated_poisson",
        ),
        _add_zeros(_draw_counts),
    ),
    **dict.fromkeys(("categorical", "cumulative", "sratio"), _draw_levels),
    **dict.fromkeys(
        ("beta_binomial", "binomial", "dirichlet_multinomial", "multinomial"), _draw_successes
    ),
    "zero_inflated_binomial": _add_zeros(_draw_successes),
    "bernoulli": lambda rng, eta: rng.binomial(1, expit(eta)),
    "beta": lambda rng, eta: rng.beta(6 * expit(eta), 6 * expit(-eta)),
    "vonmises": lambda rng, eta: rng.vonmises(eta, 4),
}
"""For each Bambi family, a function that draws responses from a linear predictor."""


@dataclass(frozen=True)
class BambiCase:
    family: str
    has_groups: bool

    @property
    def has_mean(self):
        return self.family != "vonmises"

    @property
    def _is_multinomial(self):
        return self.family.endswith("multinomial")

    @property
    def _is_binomial(self):
        return self.family.split("_")[-1] == "binomial"

    @cached_property
    def table(self):
        table, line, effects = make_predictors()
        rng = np.random.default_rng(1)
        table["y"] = BAMBI_RESPONSES[self.family](rng, line + self.has_groups * effects)
        if self._is_multinomial:
            table["z"] = rng.binomial(9 - table["y"], 0.5)
            table["w"] = 9 - table["y"] - table["z"]
        return table.assign(n=9) if self._is_binomial else table

    def make_new_data(self, table):
        return table

    def make_model(self, table, names=PLAIN_NAMES):
        import bambi

        response = "c(y, z, w)" if self._is_multinomial else "p(y, n)" if self._is_binomial else "y"
        formula = f"{response} ~ x" + " + (1 | g)" * self.has_groups
        link = "log" if self.family in ("gamma", "wald") else None
        priors = None
        if self.family == "vonmises" and self.has_groups:
            # Under the default priors, each effect has a mode at every multiple of 2 pi.
            priors = dict.fromkeys(["Intercept", "x"], bambi.Prior("Normal", mu=0, sigma=1))
            priors["1|g"] = bambi.Prior("Normal", mu=0, sigma=bambi.Prior("HalfNormal", sigma=0.5))
        model = bambi.Model(formula, table, family=self.family, link=link, priors=priors)
        if names is not PLAIN_NAMES:
            model.set_alias({"x": names["b"]})
        model.build()
        return model

    def get_slope_name(self, names=PLAIN_NAMES):
        return "x" if names is PLAIN_NAMES else names["b"]

    def compute_reference(self, idata):
        """Return Bambi's own log-likelihoods and simulated responses, each with draws first."""
        model = self.make_model(self.table)
        [logp] = model.compute_log_likelihood(idata, inplace=False)["log_likelihood"].values()
        predicted = model.predict(idata, kind="response", inplace=False, random_seed=1)
        [simulated] = (draws.values[0] for draws in predicted["posterior_predictive"].values())
        if self.family in ("categorical", "cumulative", "sratio"):
            simulated = np.eye(3)[simulated]
        return logp.values[0], simulated / (9 if self._is_binomial or self._is_multinomial else 1)


def make_case(name, has_groups):
    """Return the case of a PyMC distribution, or of a Bambi family such as ``bambi.gamma``."""
    if name.startswith(BAMBI_PREFIX):
        return BambiCase(name.removeprefix(BAMBI_PREFIX), has_groups)
    return PymcCase(name, has_groups)
