"""What measuring stability costs, and how many bags the paired estimator saves."""

import numpy as np

from benchmarks.tools import timed, workload

NAMES = ("wells", "articles", "radon", "stackloss", "faithful", "two_modes", "hidden_mode")


def cost():
    import bayesbag as bb

    for name in NAMES:
        build, data = workload(name)
        seconds, fit = timed(lambda build=build, data=data: bb.sample(build(data), random_seed=1))
        yield _row(name, fit, seconds, "tau" if name == "radon" else fit.leading_rows()[0])
    wells = workload("wells")[1]
    for model, parameter in (
        (bb.conjugate.NormalMean(wells.arsenic), "mu"),
        (bb.conjugate.LinearRegression.from_formula("arsenic ~ .", wells), "beta[distance]"),
        (bb.conjugate.BetaBinomial(wells.switch == "yes"), "p"),
    ):
        seconds, fit = timed(lambda model=model: bb.sample(model, random_seed=1))
        yield _row(f"wells, {type(model).__name__}", fit, seconds, parameter)


def _row(name, fit, sampling, parameter):
    seconds, stability = timed(lambda: fit.stability(parameter))
    error = 100 * stability.bagged_mcse / stability.bagged_mean_square
    return {
        "model": name,
        "parameter": parameter,
        "sample s": sampling,
        "stability s": seconds,
        "stated error, %": error,
    }


def bags_saved():
    """The root mean square error over 5 seeds, against values from an FFT."""
    import bayesbag as bb

    model = bb.conjugate.NormalMean(
        workload("wells")[1].arsenic, sigma=1, prior_mean=0, prior_sd=100
    )
    for method, bags in (
        ("paired", 100),
        ("paired", 1000),
        ("out_of_bag", 10_000),
        ("out_of_bag", 100_000),
    ):
        found = [
            bb.sample(model, bags=bags, random_seed=seed)
            .stability("mu", method=method)
            .bagged_mean_square
            for seed in range(5)
        ]
        error = 100 * float(np.sqrt(np.mean((np.array(found) / 2.90596e-5 - 1) ** 2)))
        yield {"estimator": method, "bags": f"{bags:,}", "error of the mean square, %": error}


def stated_errors():
    """Over 20 seeds, how often the exact mean square is within the stated error."""
    import pymc as pm
    from workloads import table

    import bayesbag as bb

    for name, y, sigma, exact in (
        ("newcomb", table("newcomb").dat, 10, 0.00149055),
        ("wells", table("wells").arsenic, 1, 2.90596e-5),
    ):
        with pm.Model() as twin:
            pm.Normal("y", pm.Normal("mu", 0, 100), sigma, observed=y)
        closed = bb.conjugate.NormalMean(y, sigma=sigma, prior_mean=0, prior_sd=100)
        for kind, model in (("conjugate", closed), ("PyMC", twin)):
            runs = [bb.sample(model, random_seed=seed).stability("mu") for seed in range(20)]
            misses, errors = np.transpose(
                [(abs(run.bagged_mean_square - exact), run.bagged_mcse) for run in runs]
            )
            yield {
                "data": name,
                "model": kind,
                "largest miss, %": 100 * float(misses.max()) / exact,
                "within 1 error": (misses < errors).sum(),
                "within 2": (misses < 2 * errors).sum(),
            }
