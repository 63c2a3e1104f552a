"""Under a wrong model, standard 90% intervals cover far too rarely, and bagged ones do not."""

import sys

import numpy as np

import bayesbag as bb


def overdispersed_counts(rng):
    """Negative binomial counts with mean 4, fitted as Poisson."""
    return bb.conjugate.GammaPoisson(rng.negative_binomial(1, 0.2, 200)), "rate", 4


def heteroskedastic_regression(rng):
    """Noise that grows with x, fitted as constant."""
    x = rng.normal(size=300)
    y = 2 * x + x**2 * rng.normal(size=300)
    return bb.conjugate.LinearRegression(np.column_stack([np.ones(300), x]), y), "beta[1]", 2


def coverage(simulate, datasets):
    covered = []
    for rng in np.random.default_rng(0).spawn(datasets):
        model, name, truth = simulate(rng)
        fit = bb.sample(model, bags=200, random_seed=rng, cores=1, progressbar=False)
        ends = [
            fit.mixture(name, standard).quantile(np.array([0.05, 0.95]))
            for standard in (True, False)
        ]
        covered.append([low < truth < high for low, high in ends])
    return np.mean(covered, 0), np.std(covered, 0) / datasets**0.5


if __name__ == "__main__":
    quick = "--quick" in sys.argv
    for simulate in (overdispersed_counts, heteroskedastic_regression):
        (standard, bagged), errors = coverage(simulate, 100 if quick else 1000)
        print(
            f"{simulate.__name__}: standard {standard:.3f} ± {errors[0]:.3f}, bagged {bagged:.3f} "
            f"± {errors[1]:.3f}"
        )
        assert standard < 0.7 and bagged >= (0.8 if quick else 0.9)
