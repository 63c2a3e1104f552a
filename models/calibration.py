"""How often the verdict errs, and how often intervals cover, over simulated data sets.

    python models/calibration.py [--quick] [NAME ...]

It prints the table of docs/verdict.md, and exits with 1 if a rate misses its target. Closed forms
get 1,000 or 500 data sets each. A PyMC model gets 100, and is compiled anew for every one.
"""

import argparse
import logging
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
import xarray as xr
from interval_coverage import heteroskedastic_regression, overdispersed_counts
from scipy.signal import lfilter
from scipy.special import expit

import bayesbag as bb

Regression = bb.conjugate.LinearRegression


def bagged(model, rng, **options):
    return bb.sample(model, random_seed=rng, cores=1, progressbar=False, **options)


def alarmed(model, rng):
    return bagged(model, rng).summary()["overconfident"].any()


def covers(fit, row, truth):
    low, high = fit.summary(row).iloc[0][["5.5%", "94.5%"]]
    return low < truth < high


def design(rng, rows, columns, heavy):
    """With an intercept. Heavy tails are Student t with 3 degrees of freedom, or lognormal."""
    x = rng.normal(size=(rows, columns))
    if heavy:
        x[:, 1::2], x[:, 2::2] = rng.standard_t(3, x[:, 1::2].shape), np.exp(x[:, 2::2]) - 1.6
    x[:, 0] = 1
    return x


def linear(rows, parameters, heavy, rng):
    if parameters == 1:
        return alarmed(bb.conjugate.NormalMean(rng.normal(size=rows), sigma=1), rng)
    x = design(rng, rows, parameters - 1, heavy)
    return alarmed(Regression(x, x.sum(1) + rng.normal(size=rows)), rng)


def poisson_rate(rows, rng):
    return alarmed(bb.conjugate.GammaPoisson(rng.poisson(2, rows)), rng)


def generalised(family, rows, parameters, heavy, rng):
    import pymc as pm

    x = design(rng, rows, parameters, heavy)
    eta = x @ rng.normal(0, (1 if family == "logistic" else 0.25) / parameters**0.5, parameters)
    with pm.Model() as model:
        fitted = x @ pm.Normal("beta", 0, 2.5, shape=parameters)
        if family == "logistic":
            pm.Bernoulli("y", logit_p=fitted, observed=rng.random(rows) < expit(eta))
        else:
            pm.Poisson("y", pm.math.exp(fitted), observed=rng.poisson(np.exp(eta + 0.5)))
    return alarmed(model, rng)


def hierarchical(rows, groups, rng):
    import pymc as pm

    group, x = np.arange(rows) % groups, rng.normal(size=rows)
    y = x + rng.normal(0, 0.7, groups)[group] + rng.normal(size=rows)
    with pm.Model() as model:
        level = pm.Normal("level", pm.Normal("mu", 0, 3), pm.HalfNormal("tau"), shape=groups)
        pm.Normal(
            "y", level[group] + pm.Normal("b", 0, 3) * x, pm.HalfNormal("sigma", 2), observed=y
        )
    return alarmed(model, rng)


def wrong(simulate, rng):
    model, row, _ = simulate(rng)
    return bagged(model, rng).summary().loc[row, "overconfident"]


def series(rng, rho, rows=200):
    """A dated regression whose predictor and errors are both AR(rho). The slope is 1."""
    x, noise = lfilter([1], [1, -rho], rng.normal(size=(2, rows + 100)))[:, 100:]
    return pd.DataFrame({"x": x, "y": x + noise}, pd.date_range("2020-01-01", periods=rows))


def dated(row, truth, rng):
    return covers(bagged(Regression.from_formula("y ~ x", series(rng, 0.8)), rng), row, truth)


def needless_blocks(rows, rng):
    fit = bagged(Regression.from_formula("y ~ x", series(rng, 0, rows)), rng, bags=50)
    return fit.counts.sizes["unit"] < rows or bool(fit.cautions)


def clusters(rng, sites=30, each=10):
    """The predictor and the errors both have a part that a site's rows share. The slope is 1."""
    site = rng.permutation(sites * each) % sites
    x, noise = rng.normal(size=(2, sites))[:, site] + rng.normal(size=(2, len(site)))
    return pd.DataFrame({"site": site, "x": x, "y": x + noise})


def misses_while_cleared(model, rng, row, truth, **options):
    """Return whether the verdict clears the model, and the standard 89% interval misses."""
    fit = bagged(model, rng, bags=200, **options)
    if "no clear overconfidence" not in fit.verdict()[0]:
        return False
    low, high = fit.mixture(row, standard=True).quantile(np.array([0.055, 0.945]))
    return not low < truth < high


def make_trending_series(rng, time_name="year", rows=60):
    """Errors are AR(0.9), and the trend of 3 a step all but sorts the rows by their response."""
    noise = lfilter([1], [1, -0.9], rng.normal(size=rows + 100))[100:]
    steps = np.arange(rows)
    return pd.DataFrame({time_name: steps + 1950 * (time_name == "year"), "y": 3 * steps + noise})


def check_trend(time_name, rng):
    model = Regression.from_formula(f"y ~ {time_name}", make_trending_series(rng, time_name))
    return misses_while_cleared(model, rng, f"beta[{time_name}]", 3)


def make_random_walk(rng, rows=200):
    """A dated regression whose predictor and errors are random walks. The slope is 1."""
    x, noise = rng.normal(size=(2, rows)).cumsum(1)
    return pd.DataFrame({"x": x, "y": x + noise}, pd.date_range("2020-01-01", periods=rows))


def check_random_walk(rng):
    model = Regression.from_formula("y ~ x", make_random_walk(rng))
    return misses_while_cleared(model, rng, "beta[x]", 1)


def has_memory_caution(rng):
    fit = bagged(Regression.from_formula("y ~ x", make_random_walk(rng)), rng, bags=16)
    return "too long" in "".join(fit.cautions)


def make_totals(rng, rows, dispersion, trials=200):
    """Binomial rows whose rates average 0.3, with ``dispersion`` times the binomial variance."""
    rates = np.full(rows, 0.3)
    if dispersion > 1:
        concentration = (trials - dispersion) / (dispersion - 1)
        rates = rng.beta(0.3 * concentration, 0.7 * concentration, rows)
    return bb.conjugate.BetaBinomial(rng.binomial(trials, rates), trials)


def check_totals(rows, dispersion, rng):
    return misses_while_cleared(make_totals(rng, rows, dispersion), rng, "p", 0.3)


def check_few_clusters(site_count, rng):
    data = clusters(rng, site_count, 200 // site_count).sort_values("site", ignore_index=True)
    data.loc[0, "site"] = np.nan
    if site_count > 2:
        data = data.sample(frac=1, random_state=rng, ignore_index=True)
    return misses_while_cleared(Regression.from_formula("y ~ x", data), rng, "beta[x]", 1)


def make_crossed_groups(rng, plate_sd=0.1):
    """Each of 6 samples is on each of 24 plates. The mean is 0."""
    plate, sample = np.divmod(np.arange(144), 6)
    y = rng.normal(0, plate_sd, 24)[plate] + rng.normal(size=6)[sample] + rng.normal(size=144)
    return pd.DataFrame({"plate": plate, "sample": np.array([*"ABCDEF"])[sample], "y": y})


def check_crossed_groups(rng):
    model = Regression.from_formula("y ~ 1", make_crossed_groups(rng))
    return misses_while_cleared(model, rng, "beta[Intercept]", 0, groups="plate")


def make_unused_columns(rng, rows):
    """30 columns of codes, counts, text and dates, which nothing else depends on."""
    sizes = np.geomspace(2, rows / 2, 14).astype(int)
    columns = [rng.integers(size, size=rows) for size in sizes]
    columns += [rng.geometric(1 / size, rows) for size in sizes[::2]]
    columns += [rng.integers(size, size=rows).astype(str) for size in sizes[::2]]
    columns += [np.datetime64("2000-01-01") + rng.integers(4000, size=rows) for _ in range(2)]
    return pd.DataFrame(dict(enumerate(columns))).add_prefix("unused")


def fit_with_unused_columns(rows, is_skewed, rng, **options):
    x = rng.normal(size=rows)
    noise = rng.lognormal(0, 1.2, rows) if is_skewed else rng.normal(size=rows)
    data = make_unused_columns(rng, rows).assign(x=x, y=x + noise)
    return bagged(Regression.from_formula("y ~ x", data), rng, **options)


def has_needless_caution(rows, is_skewed, rng):
    return bool(fit_with_unused_columns(rows, is_skewed, rng, bags=16).cautions)


def has_any_alarm(rows, rng):
    fit = fit_with_unused_columns(rows, False, rng, bags=200)
    return bool(fit.cautions) or fit.summary()["overconfident"].any()


def has_caution_when_sorted(rng):
    data = series(rng, 0).sort_values("y", ignore_index=True)
    return bool(bagged(Regression.from_formula("y ~ x", data), rng, bags=16).cautions)


def has_dispersion_caution(rng):
    return bool(bagged(make_totals(rng, 11, 1), rng, bags=16).cautions)


def clustered(rng):
    fit = bagged(Regression.from_formula("y ~ x", clusters(rng)), rng, groups="site")
    return covers(fit, "beta[x]", 1)


def clusters_named(rng):
    return "groups='site'" in "".join(
        bagged(Regression.from_formula("y ~ x", clusters(rng)), rng, bags=50).cautions
    )


def experiment(rng, rows=300):
    """A treatment whose effect is 1 + 2 x, so 1 on average."""
    x, treated = rng.normal(size=rows), rng.integers(2, size=rows)
    y = x + treated * (1 + 2 * x) + rng.normal(0, 0.6, rows)
    return pd.DataFrame({"x": x, "t": treated, "y": y})


def effect_by_row(data):
    return lambda post: post["beta"][..., 2] + post["beta"][..., 3] * xr.DataArray(data.x.values)


def treatment_effect(rng):
    data = experiment(rng)
    fit = bagged(Regression.from_formula("y ~ x * t", data), rng, bags=400, draws=8)
    return covers(fit.derive_mean(ate=effect_by_row(data)), "ate", 1)


def _size(rows, parameters, heavy=False):
    return f"{rows:,} rows, {parameters} parameter{'s' * (parameters > 1)}{', heavy tails' * heavy}"


# For each kind of rate: its limits, and each case with the number of data sets that it gets.
RATES = {
    "false alarms": (
        (0, 0.07),
        {
            **{
                f"linear, {_size(*size)}": (partial(linear, *size), 1000)
                for size in [
                    (30, 1, False),
                    (30, 4, True),
                    (30, 20, False),
                    (100, 10, False),
                    (100, 20, True),
                    (300, 4, True),
                    (3000, 20, True),
                ]
            },
            **{f"Poisson, {_size(n, 1)}": (partial(poisson_rate, n), 1000) for n in (30, 3000)},
            **{
                f"{family}, {_size(*size)}": (partial(generalised, family, *size), 100)
                for family, size in [
                    ("Poisson", (100, 5, True)),
                    ("logistic", (30, 3, True)),
                    ("logistic", (500, 20, True)),
                ]
            },
            "hierarchical, 240 rows, 20 parameters": (partial(hierarchical, 240, 16), 100),
        },
    ),
    "power": (
        (0.9, 1),
        {
            "overdispersed counts": (partial(wrong, overdispersed_counts), 1000),
            "heteroskedastic regression": (partial(wrong, heteroskedastic_regression), 1000),
            "clusters are named": (clusters_named, 1000),
            "a random walk's memory is named": (has_memory_caution, 500),
        },
    ),
    "coverage, dated": (
        (0.82, 1),
        {
            "AR(0.8), 200 rows, slope": (partial(dated, "beta[x]", 1), 1000),
            "AR(0.8), 200 rows, intercept": (partial(dated, "beta[Intercept]", 0), 1000),
        },
    ),
    "coverage": (
        (0.86, 1),
        {"30 clusters of 10": (clustered, 1000), "treatment effect": (treatment_effect, 1000)},
    ),
    "needless blocks or warning": (
        (0, 0.07),
        {f"independent, {n:,} dated rows": (partial(needless_blocks, n), 1000) for n in (50, 1000)},
    ),
    "needless caution": (
        (0, 0.07),
        {
            "30 unused columns, 137 rows, skewed": (partial(has_needless_caution, 137, True), 500),
            "30 unused columns, 1,000 rows": (partial(has_needless_caution, 1000, False), 500),
            "rows sorted by the response": (has_caution_when_sorted, 500),
            "11 binomial rows that agree": (has_dispersion_caution, 500),
        },
    ),
    "false alarm or caution": (
        (0, 0.07),
        {"30 unused columns, 100 rows": (partial(has_any_alarm, 100), 500)},
    ),
    "misses while cleared": (
        (0, 0.15),
        {
            "steep trend, AR(0.9), 60 years": (partial(check_trend, "year"), 500),
            "steep trend, AR(0.9), 60 undated rows": (partial(check_trend, "step"), 500),
            "random walk, 200 dated rows": (check_random_walk, 500),
            **{
                f"{rows} binomial rows, {dispersion} times the variance": (
                    partial(check_totals, rows, dispersion),
                    500,
                )
                for rows, dispersion in [(3, 5), (9, 2), (11, 2), (11, 10)]
            },
            **{
                f"{count} clusters, one label missing": (partial(check_few_clusters, count), 500)
                for count in (2, 4, 20)
            },
            "24 x 6 crossed groups, one resampled": (check_crossed_groups, 500),
        },
    ),
}


def outcome(case, seed):
    logging.disable()
    return bool(case(np.random.default_rng([1, seed])))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="words in a rate or a case; by default all")
    parser.add_argument("--quick", action="store_true", help="4 data sets, of closed forms alone")
    options, missed = parser.parse_args(), False
    print("| Rate | Case | % of data sets |\n|---|---|---|")
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for rate, ((least, most), cases) in RATES.items():
            for name, (case, datasets) in cases.items():
                if options.names and not any(word in f"{rate} {name}" for word in options.names):
                    continue
                if options.quick and datasets <= 100:
                    continue
                seeds = range(4 if options.quick else datasets)
                share = np.mean(list(pool.map(partial(outcome, case), seeds, chunksize=5)))
                error = (max(share * (1 - share), 1 / len(seeds)) / len(seeds)) ** 0.5
                missed |= not (options.quick or least <= share <= most)
                print(f"| {rate} | {name} | {100 * share:.1f} ± {100 * error:.1f} |", flush=True)
    sys.exit(missed)
