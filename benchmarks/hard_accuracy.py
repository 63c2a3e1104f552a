"""The hard models against exact answers or long runs.

A default run fits a few bags many times each. Its Monte Carlo error is then that of 1,000 bags,
and the reference needs to fit only those few.
"""

import numpy as np

from benchmarks.expert import NutpieLoop
from benchmarks.yardstick import HARD, built

DISTINCT, REPEATS = 10, 100


def _finite(model, name, draws):
    """Under an improper hyperprior, a variable has moments only on the log scale."""
    return np.log(draws) if name == "shape" and "hyperprior" in model.named_vars else draws


def _by_nutpie(model, counts):
    """Each variable's mean and mean square in each bag."""
    import hard_references
    import pymc as pm

    from benchmarks.accuracy import long_runs

    sizes = {rv.name: int(np.prod(shape)) for rv in model.free_RVs for shape in [rv.shape.eval()]}
    if summed := hard_references.integrated(model):
        effects, pointwise, moments = summed
        model.free_RVs.remove(effects)
        with model:
            for name, value in zip(
                ("mean", "variance"), moments(pm.Data("counts", counts[0])), strict=True
            ):
                pm.Deterministic(f"effects' {name}", value)
        sizes["variance"] = sizes[effects.name]
    loop = NutpieLoop(model, summed and pointwise)
    # A few parameters can have long runs, which heavy tails need.
    length = 8000 if sum(sizes.values()) < 100 else 2000
    draws = long_runs(loop, counts, draws=length)
    parts = dict(zip(sizes, np.split(draws, np.cumsum(list(sizes.values()))[:-1], 2), strict=True))
    parts = {name: _finite(model, name, own) for name, own in parts.items()}
    found = {name: (own.mean(1), (own**2).mean(1)) for name, own in parts.items()}
    if summed:
        found[effects.name] = (
            found[effects.name] + np.array([0, 1])[:, None, None] * found.pop("variance")[0]
        )
    return found


def reference(name, model, counts):
    import hard_references

    if name not in hard_references.EXACT:
        return _by_nutpie(model, counts)
    bags = [hard_references.EXACT[name](model, own) for own in counts]
    return {key: np.swapaxes([bag[key] for bag in bags], 0, 1) for key in bags[0]}


def errors(model, fit, moments):
    """The largest error of any bagged mean, in sds, and of any bagged sd, as a share."""
    shifts, ratios = [], []
    for name, (means, squares) in moments.items():
        mean, draws = np.ravel(means.mean(0)), _finite(model, name, 1.0 * fit.run.fits.draws[name])
        sd, draws = (
            np.sqrt((np.ravel(squares.mean(0)) - mean**2).clip(0)),
            draws.reshape(-1, len(mean)),
        )
        # A switch that changes in under 1 draw of 100 has no sd that 16,000 draws could show.
        shown = sd > 0.1 if (draws == draws.round()).all() else sd > 0
        shifts.append(np.abs(draws.mean(0) - mean) / np.where(shown, sd, 0.1))
        ratios.append(np.abs(draws.std(0)[shown] / sd[shown] - 1))
    return float(np.concatenate(shifts).max()), float(np.concatenate(ratios).max())


def against_references(names=HARD):
    import hard_references

    import bayesbag as bb

    for name in names:
        model, options = built(name)
        verb = bb.compare if isinstance(model, dict) else bb.sample
        few = verb(model, bags=DISTINCT, random_seed=2, **options).run.bags
        ids, repeats = np.arange(DISTINCT), REPEATS if verb is bb.sample else 10
        fit = verb(model, bags=few.counts(ids).repeat(repeats, 0), random_seed=1, **options)
        row, counts = (
            {"model": name, "mean, sds": "", "sd, %": "", "log evidence": ""},
            few.batch(ids).counts,
        )
        if verb is bb.compare:
            exact = np.array([hard_references.EVIDENCES[name](model, own) for own in counts])
            gaps = fit.run.fits.evidence.log - exact.repeat(repeats, 0)
            typical, worst = np.sqrt((gaps**2).mean(0)).max(), np.abs(gaps).max()
            yield row | {"log evidence": f"{typical:.3f}, at worst {worst:.3f}"}
        else:
            mean, sd = errors(model, fit, reference(name, model, counts))
            yield row | {"mean, sds": mean, "sd, %": 100 * sd}
