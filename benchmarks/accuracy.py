"""Default runs against a long, independent, converged run of each of the same bags."""

import numpy as np

from benchmarks.expert import NutpieLoop
from benchmarks.tools import workload

# Bags for each model, as the reference's time allows.
BAGS = {"wells": 100, "articles": 300, "radon": 1000, "stackloss": 1000, "faithful": 500}
BAGS |= {"ordinal": 200, "survival": 300, "curve": 1000, "spline": 500, "crossed": 500}


def long_runs(loop, counts, draws=400):
    """Each bag's draws, run again with more effort until R-hat is below 1.03."""
    from arviz_stats.base import array_stats

    found, todo = [None] * len(counts), np.arange(len(counts))
    for effort in (1, 4, 16, 64):
        runs = loop.bags(
            counts[todo],
            chains=2,
            tune=300 * min(effort, 4),
            draws=draws * effort,
            target_accept=0.9,
        )
        for bag, run in zip(todo, runs, strict=True):
            if array_stats.rhat(run, chain_axis=0, draw_axis=1, method="identity").max() < 1.03:
                found[bag] = np.concatenate(run[:, ::effort])
        todo = np.array([bag for bag in todo if found[bag] is None])
        if not len(todo):
            return np.array(found)
    raise RuntimeError(f"The reference did not converge for bags {todo}.")


def errors(draws, reference):
    """The largest error of any bagged mean, in sds, and of any bagged sd, as a share."""
    ours, theirs = (np.reshape(values, (-1, reference.shape[-1])) for values in (draws, reference))
    shift = np.abs(ours.mean(0) - theirs.mean(0)) / theirs.std(0)
    return float(shift.max()), float(np.abs(ours.std(0) / theirs.std(0) - 1).max())


def free_draws(fit, names):
    posterior, bags = fit.posterior(), fit.run.bags.size
    values = [posterior[name].values.reshape(posterior["bag"].size, -1) for name in names]
    return np.hstack(values).reshape(bags, -1, sum(part.shape[1] for part in values))


def against_long_runs():
    import bayesbag as bb

    for name, bags in BAGS.items():
        build, data = workload(name)
        fit, loop = bb.sample(build(data), bags=bags, random_seed=1), NutpieLoop(build(data))
        reference = long_runs(loop, fit.counts.values)
        mean, sd = errors(free_draws(fit, loop.names), reference)
        methods = ", ".join(
            f"{method} {n}" for method, n in fit.diagnostics.method.value_counts().items()
        )
        yield {
            "model": name,
            "parameters": reference.shape[2],
            "bags by method": methods,
            "mean error, in sds": mean,
            "sd error, %": 100 * sd,
            "the loop's errors": "{:.3f}, {:.1%}".format(
                *errors(loop.short_runs(fit.counts.values), reference)
            ),
        }
