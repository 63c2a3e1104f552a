"""Properties that hold for every model, checked on one of ``regression_cases``.

Each check takes an ``Experiment``, and raises an ``AssertionError`` if the property fails.
"""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytensor
from regression_cases import AWKWARD_NAMES, GROUP_COUNT, PLAIN_NAMES, ROW_COUNT
from scipy.special import logsumexp

import bayesbag as bb
from bayesbag.inputs.column_types import Spelling
from bayesbag.inputs.files import read_table

BAG_COUNT = 16
DRAW_COUNT = 64
REFERENCE_DRAWS = 100
MEAN_DRAWS = 100
SCORED_ROW_COUNT = 10
SUBSET = np.array([8, 3, 5])


class Rival(bb.conjugate.ConjugateModel):
    """A model that costs nothing and has no chance, so that the other's evidence can be had."""

    def __init__(self, observed):
        super().__init__(observed, np.ones((len(observed), 1)))

    def posterior(self, sums):
        return {"nothing": bb.conjugate.families.Normal(0 * sums[:, 0], 1)}

    def evidence(self, sums):
        return np.full(len(sums), -1e9)


class Experiment:
    """A case as ``sample`` or ``compare`` fits it. Each result is computed once, on first use."""

    def __init__(self, case, verb):
        self.case = case
        self.verb = verb
        rng = np.random.default_rng(0)
        self.counts = rng.permuted(np.tile(np.arange(ROW_COUNT) % 2, (BAG_COUNT, 1)), axis=1)

    def make_models(self, table, names=PLAIN_NAMES):
        """Return the argument of the verb."""
        model = self.case.make_model(table, names)
        if self.verb == "sample":
            return model
        pymc_model = model.backend.model if hasattr(model, "backend") else model
        [value] = (pymc_model.rvs_to_values[rv] for rv in pymc_model.observed_RVs)
        return {"model": model, "rival": Rival(value.eval())}

    def run_fit(self, models, counts):
        if self.verb == "sample":
            return bb.sample(models, bags=counts, draws=DRAW_COUNT, random_seed=1, cores=1)
        return bb.compare(models, bags=counts, random_seed=1, cores=1)

    def get_posterior(self, result):
        return result if self.verb == "sample" else result.posterior("model")

    def predict(self, result, table):
        new = None if table is None else self.case.make_new_data(table)
        return self.get_posterior(result).predict(new)

    def score(self, result, table):
        new = self.case.make_new_data(table)
        if self.verb == "compare":
            new = {"model": new, "rival": Rival(np.zeros(len(table)))}
        return result.score(new).table

    @cached_property
    def models(self):
        return self.make_models(self.case.table)

    @cached_property
    def result(self):
        return self.run_fit(self.models, self.counts)

    @cached_property
    def means(self):
        return compute_means(self.predict(self.result, self.case.table))

    @cached_property
    def scores(self):
        return self.score(self.result, self.case.table[:SCORED_ROW_COUNT])

    @cached_property
    def mixed_table(self):
        """The rows of ``SUBSET``, after an extreme row that is of a new group."""
        extreme = self.case.table.iloc[[0]].assign(x=2.5, g=GROUP_COUNT)
        return pd.concat([extreme, self.case.table.iloc[SUBSET]], ignore_index=True)

    @cached_property
    def mixed_outputs(self):
        return self.predict(self.result, self.mixed_table), self.score(
            self.result, self.mixed_table
        )


class Means(NamedTuple):
    values: np.ndarray
    """Of shape (draws, rows, ...)."""
    error: np.ndarray
    """The standard error that all the draws of an integrated mean share."""


def compute_means(prediction):
    """Return the mean responses at some standard draws. A summary would take far more of them."""
    model = prediction._model
    values = model.responses(prediction._predictor.standard_draws(MEAN_DRAWS), [0]).mean
    # An infinite mean then equals itself, with no spread.
    values = np.nan_to_num(np.array(values, float), nan=np.nan, posinf=1e9)
    return Means(values, model.mean_error + np.zeros(values.shape[1:]))


def assert_close(actual, expected, tolerance, label):
    actual, expected, tolerance = np.broadcast_arrays(actual, expected, tolerance)
    is_close = np.isclose(actual, expected, 1e-5, tolerance + 1e-9)
    index = is_close.argmin()
    assert is_close.all(), (
        f"{label}: {actual.flat[index]:.5g} for {expected.flat[index]:.5g} "
        f"+- {tolerance.flat[index]:.2g} at {index}"
    )


def assert_same_means(actual, expected):
    """Both use the same posterior draws, so only an integrated mean's own error can differ."""
    differences = actual.values - expected.values
    error = np.sqrt(differences.var(0) / MEAN_DRAWS + actual.error**2 + expected.error**2)
    assert_close(actual.values.mean(0), expected.values.mean(0), 6 * error, "mean")
    if not actual.error.any():
        limit = 0.25 * np.median(expected.values.std(0)) + 0.005
        assert_close(np.median(differences.std(0)), 0, limit, "sd of the differences")


def check_reference(experiment):
    """Predictions and scores agree with the model's own library, on the same posterior."""
    idata = experiment.get_posterior(experiment.result).standard_idata.copy()
    draws = idata["posterior"].sizes["draw"]
    idata = idata.isel(chain=[0], draw=slice(0, None, max(draws // REFERENCE_DRAWS, 1)))
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        logp, simulated = experiment.case.compute_reference(idata)
    logp = logp.reshape(len(logp), ROW_COUNT, -1).sum(2)[:, :SCORED_ROW_COUNT]
    expected = logsumexp(logp, 0) - np.log(len(logp))
    error = np.exp(logp - expected).std(0) / np.sqrt(len(logp))
    assert_close(experiment.scores["standard"], expected, 0.02 + 8 * error, "score")
    means = experiment.means
    residuals = simulated - means.values.mean(0).reshape(simulated.shape[1:])
    if not experiment.case.has_mean:
        return
    # The mean residual, and its trend with x, for each value of a row.
    for weights in (np.ones(ROW_COUNT), experiment.case.table["x"].to_numpy()):
        totals = np.tensordot(residuals, weights, (1, 0))
        error = totals.std(0) / np.sqrt(len(totals))
        assert_close(totals.mean(0), 0, 6 * error + 1e-3, "total of the residuals")


def check_fitted_rows_as_new(experiment):
    """The fitted rows have the same predictions when they are given as new rows."""
    assert_same_means(experiment.means, compute_means(experiment.predict(experiment.result, None)))


def check_other_rows(experiment):
    """A row's prediction and score do not depend on the other rows' number, order or groups."""
    prediction, scores = experiment.mixed_outputs
    values, error = compute_means(prediction)
    expected = Means(experiment.means.values[:, SUBSET], experiment.means.error[SUBSET])
    assert_same_means(Means(values[:, 1:], error[1:]), expected)
    for column in ("standard", "bagged"):
        assert_close(scores[column][1:], experiment.scores[column][SUBSET], 1e-6, f"{column} score")


def check_saving(experiment):
    """A result that is saved and loaded gives the same output."""
    with tempfile.TemporaryDirectory() as directory:
        experiment.result.save(Path(directory, "result.nc"))
        loaded = bb.load(Path(directory, "result.nc"), model=experiment.models)
    assert loaded.summary().equals(experiment.result.summary()), "summary"
    prediction, scores = experiment.mixed_outputs
    if experiment.verb == "sample":
        summary = experiment.predict(loaded, experiment.mixed_table).summary()
        assert summary.equals(prediction.summary()), "prediction"
    else:
        assert experiment.score(loaded, experiment.mixed_table).equals(scores), "score"


def summarize_bags(posterior, name):
    """Return the mean of a variable in each bag, and its mean sd within a bag."""
    draws = posterior.posterior()[name]
    order = np.argsort(draws["bag"].values.ravel())
    draws = draws.values.reshape(len(order), -1)[order].reshape(BAG_COUNT, -1, draws[0, 0].size)
    return draws.mean(1), draws.std(1).mean(0)


def check_equivalent_input(experiment):
    """Row and column order, file format, variable names and a used cache change no bag's fit.

    The reordered table is other data of the same shape, so the first fit's programs are reused.
    """
    case = experiment.case
    expected = experiment.result
    order = np.random.default_rng(1).permutation(ROW_COUNT)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        case.table.iloc[order, ::-1].to_csv(path, index=False)
        table = read_table(path, "utf-8", None, Spelling()).data
    models = experiment.make_models(table, AWKWARD_NAMES)
    actual = experiment.run_fit(models, experiment.counts[:, order])
    (means, _), (expected_means, sd) = (
        summarize_bags(experiment.get_posterior(result), case.get_slope_name(names))
        for result, names in ((actual, AWKWARD_NAMES), (expected, PLAIN_NAMES))
    )
    difference = np.sqrt(np.mean(((means - expected_means) / sd) ** 2))
    assert_close(difference, 0, 0.6, "difference of the bags' slopes, in sds")
    if experiment.verb == "compare":
        error = np.hypot(*(fit.log_evidence_mcse.values[:, 0] for fit in (actual, expected)))
        evidences = (fit.log_evidence.values[:, 0] for fit in (actual, expected))
        assert_close(*evidences, 0.05 + 4 * error, "log evidence")


CHECKS = (
    check_reference,
    check_fitted_rows_as_new,
    check_other_rows,
    check_saving,
    check_equivalent_input,
)
