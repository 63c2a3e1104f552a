"""Bag every distribution that PyMC exports, and check each answer against an independent one.

    python models/sweep.py [NAME ...]

Each distribution has five roles, in ``sample`` and in ``compare``:

- ``prior``, on four given bags. It is checked against its own draws, weighted by the likelihood,
  which does not use its density at all.
- ``likelihood``, and ``missing`` for one with a missing row. These are checked against PyMC's own
  density of the physically repeated rows, on a grid.
- ``regression``, and ``groups`` for one with group effects. These run the checks of
  ``invariants.py``, which predict and score new rows. So does each Bambi family, as ``bambi.NAME``.

It exits with 1 if any case is wrong, crashes, or is refused for a cause that ``REFUSALS`` lacks.
"""

import argparse
import gc
import logging
import re
import sys
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from multiprocessing import get_context

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from bambi.defaults.families import BUILTIN_FAMILIES
from distributions import DISTRIBUTIONS, DRAWS, UNBATCHED
from invariants import CHECKS, Experiment, Rival
from polyagamma import polyagamma_pdf
from regression_cases import BAMBI_PREFIX, make_case
from scipy import stats
from scipy.special import logsumexp, softmax

import bayesbag as bb

REGRESSION_ROLES = ("regression", "groups")
ROLES = ("prior", "likelihood", "missing", *REGRESSION_ROLES)
ROWS, MISSING_ROW, PRIOR_DRAWS = 10, 2, 100_000
COUNTS = np.random.default_rng(0).multinomial(ROWS, np.full(ROWS, 1 / ROWS), 4)
GRID = np.linspace(-1.6, 1.6, 641)
TOLERANCE = 0.05
"""Of a mean, in sds; of an sd, as a share; and of a log evidence, or four of its errors."""

# By verb, role and distribution: the cause for which it is right to refuse.
REFUSALS = {
    r"compare prior (Flat|HalfFlat)": "is improper",
    r"compare (likelihood|missing) (Flat|HalfFlat)": "neither sums nor integrates",
    r"compare prior .*": "is a discrete latent",
    r".* prior (Censored|HurdleGamma|HurdleLogNormal)": "no sampler of continuous values",
    r".* (regression|groups) (Interpolated|LKJCorr)": "for another number of rows",
    r".* Simulator": "is itself random",
}
NOT_IN_PYMC = "|".join(
    [
        r"(likelihood|missing|regression|groups) (ICAR|LKJCholeskyCov|WishartBartlett)",
        r"(regression|groups) (Flat|HalfFlat)",
        f"groups ({'|'.join(UNBATCHED)})",
    ]
)
"""What PyMC itself cannot build, evaluate or simulate, with several rows."""


def variable(name, a, **more):
    arguments, keywords = DISTRIBUTIONS[name](a)
    return getattr(pm, name)("x", *arguments, **keywords, **more)


def draws_of(name, number):
    if name in DRAWS:
        return DRAWS[name](np.random.default_rng(0), number)
    with pm.Model():
        try:
            batch = variable(name, 1.0, size=min(number, 100))
            draws = pm.draw(batch, max(number // 100, 2), random_seed=0)
            return np.concatenate(draws)[:number]
        except (NotImplementedError, ValueError, TypeError):
            pass
    with pm.Model():
        return pm.draw(variable(name, 1.0), number, random_seed=0)


def summed_up(values, log_weights):
    """The bagged mean and sd, and each bag's log evidence, from log weights (bags x points)."""
    weights = softmax(log_weights, axis=1).mean(0)
    mean = weights @ values
    return mean, np.sqrt(weights @ (values - mean) ** 2), logsumexp(log_weights, 1)


def as_prior(name):
    """A model of a sum of the variable's values, its data, and the right answer."""
    draws = draws_of(name, PRIOR_DRAWS).reshape(PRIOR_DRAWS, -1)
    mix = 1 / np.arange(1.0, draws.shape[1] + 1)
    sums = draws @ mix
    noise = 1 if "Flat" in name else 2 * (stats.iqr(sums) or 1)
    y = np.quantile(sums, 0.05 if "Flat" in name else 0.7) / (10 if "Flat" in name else 1)
    y = y + noise * np.random.default_rng(1).normal(size=ROWS)
    with pm.Model() as model:
        target = pm.Deterministic("target", variable(name, 1.0).ravel() @ mix)
        pm.Normal("y", target, noise, observed=y)
    log_weights = COUNTS @ stats.norm.logpdf(y[:, None], sums, noise) - np.log(PRIOR_DRAWS)
    return model, y, summed_up(sums, log_weights)


def as_likelihood(name, missing):
    def model_of(y):
        with pm.Model() as model:
            variable(name, pt.exp(pm.Normal("target", 0, 0.3, initval=0.2)), observed=y)
        return model

    y, counts, log_weights = draws_of(name, ROWS), COUNTS.copy(), []
    counts[:, MISSING_ROW] *= not missing
    for own in counts:
        repeated = model_of(y.repeat(own, axis=0))
        logp = repeated.compile_logp(mode="FAST_COMPILE")
        log_weights.append([logp({"target": value}) for value in GRID])
    if missing:
        y = y.astype(float)
        y[MISSING_ROW] = np.nan
    model = model_of(y)
    model.compile_logp(mode="FAST_COMPILE")(model.initial_point())
    return model, y, summed_up(GRID, np.array(log_weights) + np.log(GRID[1] - GRID[0]))


def check_sample(model, y, answer):
    found = bb.sample(model, bags=COUNTS, random_seed=1, cores=1).summary().loc["target"]
    (mean, sd, _), slack = answer, 1e-9
    if (
        abs(found["mean"] - mean) > TOLERANCE * sd + slack
        or abs(found["sd"] - sd) > TOLERANCE * sd + slack
    ):
        return f"WRONG: {found['mean']:.4g} +- {found['sd']:.4g} for {mean:.4g} +- {sd:.4g}"
    return "right"


def check_compare(model, y, answer):
    result = bb.compare({"model": model, "rival": Rival(y)}, bags=COUNTS, random_seed=1, cores=1)
    errors = result.log_evidence.values[:, 0] - answer[2]
    if not (
        np.abs(errors) < np.maximum(TOLERANCE, 4 * result.log_evidence_mcse.values[:, 0])
    ).all():
        return f"WRONG: log evidences off by {errors.round(3)}"
    return "right"


def check_invariants(verb, case):
    experiment = Experiment(case, verb)
    for check in CHECKS:
        try:
            check(experiment)
        except AssertionError as error:
            return f"WRONG in {check.__name__}: {error}"
    return "right"


def make_arguments(name, role):
    """Return the arguments of the role's checks."""
    if role in REGRESSION_ROLES:
        case = make_case(name, has_groups=role == "groups")
        case.make_model(case.table)
        return (case,)
    return as_prior(name) if role == "prior" else as_likelihood(name, role == "missing")


def outcomes(name, role):
    """For each verb: right, refused, not in PyMC, or a fault, which is in capitals."""
    verbs = {"sample": check_sample, "compare": check_compare}
    if role in REGRESSION_ROLES:
        verbs = {verb: partial(check_invariants, verb) for verb in verbs}
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            case = make_arguments(name, role)
        except Exception as error:
            kind = "not in PyMC" if re.fullmatch(NOT_IN_PYMC, f"{role} {name}") else "UNBUILT"
            return dict.fromkeys(verbs, f"{kind}: {_first_line(error)}")
        found = {}
        for verb, check in verbs.items():
            try:
                found[verb] = check(*case)
            except Exception as error:
                causes = [
                    c for key, c in REFUSALS.items() if re.fullmatch(key, f"{verb} {role} {name}")
                ]
                ours = isinstance(error, ValueError | bb.BagError) and any(
                    c in str(error) for c in causes
                )
                place = traceback.extract_tb(error.__traceback__)[-1]
                found[verb] = (
                    f"refused: {next(c for c in causes if c in str(error))}"
                    if ours
                    else f"CRASH in {place.name}: {_first_line(error)}"
                )
    return found


def _first_line(error):
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:160]}"


def _compute_polyagamma_logp(x, h, z, return_log):
    """The library's own logarithm takes 40 times as long as the logarithm of its density."""
    return np.log(polyagamma_pdf(x, h, z))


def _timed(case):
    logging.disable()
    pm.distributions.continuous.polyagamma_pdf = _compute_polyagamma_logp
    # PyTensor makes objects by the million, and each collection would walk every library.
    gc.set_threshold(50_000, 20, 20)
    start = time.process_time()
    return outcomes(*case), time.process_time() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="distributions, or NAME:ROLE; by default all")
    parser.add_argument("--roles", nargs="+", choices=ROLES, default=ROLES)
    parser.add_argument("--workers", type=int, help="processes; by default one a core")
    options = parser.parse_args()
    names = options.names or [*DISTRIBUTIONS, *(BAMBI_PREFIX + name for name in BUILTIN_FAMILIES)]
    cases = [
        (name, role)
        for name, _, only in (each.partition(":") for each in names)
        for role in ([only] if only else options.roles)
        if role in REGRESSION_ROLES or not name.startswith(BAMBI_PREFIX)
    ]
    tally = Counter()
    with ProcessPoolExecutor(options.workers, mp_context=get_context("spawn")) as pool:
        futures = {pool.submit(_timed, case): case for case in cases}
        for future in as_completed(futures):
            name, role = futures[future]
            found, seconds = future.result()
            tally.update(re.split("[: ]", outcome)[0] for outcome in found.values())
            print(f"{name}:{role} ({seconds:.0f} s)", *found.values(), sep=" | ", flush=True)
    print(dict(tally))
    sys.exit(any(kind.isupper() for kind in tally))
