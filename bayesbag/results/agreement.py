"""Do several posteriors agree? Their distances in total variation, against the noise."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from bayesbag.common import validate
from bayesbag.density.grid import Density, total_variation
from bayesbag.density.mixtures import Mixture, SampledMixture
from bayesbag.fitters.protocol import Variable
from bayesbag.results.labels import ArvizData, row_names
from bayesbag.results.posterior import BaggedPosterior
from bayesbag.results.summaries import interval_ends

Posterior: TypeAlias = "BaggedPosterior | xr.Dataset | ArvizData"

# Three ways to halve eight runs of the draws or bags.
_SPLITS = np.array(
    [[0, 0, 0, 0, 1, 1, 1, 1], [0, 0, 1, 1, 0, 0, 1, 1], [0, 1, 0, 1, 0, 1, 0, 1]], bool
)


def shared_mixtures(
    posteriors: Mapping[str, Posterior], var_names: str | Sequence[str] | None
) -> dict[str, dict[str, Mixture]]:
    """For each scalar that all the posteriors have, its distribution in each."""
    if not isinstance(posteriors, Mapping) or len(posteriors) < 2:
        raise ValueError(f"Give a dict of 2 or more named posteriors; got {posteriors!r}.")
    wanted = None if var_names is None else validate.as_list(var_names)
    each = {name: _mixtures(name, posterior, wanted) for name, posterior in posteriors.items()}
    shared = [
        row for row in next(iter(each.values())) if all(row in rows for rows in each.values())
    ]
    if not shared:
        raise ValueError(
            f"The posteriors {validate.listed(posteriors)} have no parameter in common."
        )
    return {row: {name: rows[row] for name, rows in each.items()} for row in shared}


def _mixtures(name: str, posterior: Posterior, wanted: Sequence[str] | None) -> dict[str, Mixture]:
    if isinstance(posterior, BaggedPosterior):
        return {
            row: posterior.mixture(row, posterior.is_local(row))
            for row in posterior.rows_of(wanted)
        }
    draws = (
        posterior if isinstance(posterior, xr.Dataset) else getattr(posterior, "posterior", None)
    )
    if not isinstance(draws, xr.Dataset | xr.DataTree):
        raise TypeError(
            f"{name!r} must be a result of bb.sample, or ArviZ data with a posterior group; "
            f"got {type(posterior).__name__}."
        )
    found: dict[str, Mixture] = {}
    known: list[str] = []
    for variable, array in draws.data_vars.items():
        array = array.transpose("chain", "draw", ...)
        rows = row_names(
            Variable(str(variable), {str(dim): array.get_index(dim) for dim in array.dims[2:]})
        )
        known += [str(variable), *rows]
        for row, values in zip(rows, array.to_numpy().reshape(-1, len(rows)).T, strict=True):
            if wanted is None or variable in wanted or row in wanted:
                found[row] = SampledMixture(values[None], np.ones(1))
    for variable in wanted or ():
        validate.one_of(f"variable in {name!r}:", variable, dict.fromkeys(known))
    return found


def _noise(mixture: Mixture) -> float:
    """The distance to expect between this density and the one with no Monte Carlo error.

    Two halves are twice as far from each other as the whole is from the truth.
    """
    if isinstance(mixture, SampledMixture):
        runs = np.array_split(mixture.pooled, 8)
        halves = [
            [
                Density.from_draws(
                    np.concatenate([*itertools.compress(runs, side)]), mixture.bounds
                )
                for side in (split, ~split)
            ]
            for split in _SPLITS
        ]
    else:
        bags = len(mixture.probability)
        splits = _SPLITS[:, np.arange(bags) * 8 // bags]
        halves = [
            [mixture.of_bags(side).density() for side in (split, ~split)]
            for split in splits
            if 0 < split.sum() < bags
        ]
    return float(np.mean([total_variation(*pair) for pair in halves] or 0)) / 2


def compare_posteriors(
    posteriors: Mapping[str, Posterior],
    var_names: str | Sequence[str] | None = None,
    ci_prob: float = 0.89,
) -> pd.DataFrame:
    """Compare posteriors, parameter by parameter and pair by pair.

    Use it to ask whether a prior matters, or whether two halves of the data agree.

    Args:
        posteriors: Results of ``bb.sample`` or ArviZ data, by name.
        var_names: Variables or summary rows; by default, all that they share.
        ci_prob: The probability of the equal-tailed intervals.

    Returns:
        One row for each parameter and pair: ``tv``, their total variation; ``noise_floor``, the
        total variation that Monte Carlo error alone would give; and ``overlap``, the length that
        the two intervals share, over the length that they span.

    Raises:
        ValueError: If there are fewer than two posteriors, or they share no parameter.
        TypeError: If one is neither a bagged posterior nor ArviZ data.

    Examples:
        >>> import bayesbag as bb
        >>> arms = {"treated": [1] * 30 + [0] * 10, "control": [1] * 10 + [0] * 30}
        >>> models = {arm: bb.conjugate.BetaBinomial(y) for arm, y in arms.items()}
        >>> fits = {arm: bb.sample(model, random_seed=1) for arm, model in models.items()}
        >>> bb.compare_posteriors(fits)["tv"].round(1).tolist()
        [1.0]
    """
    ends, rows = np.array(list(interval_ends(ci_prob).values())), {}
    shared = shared_mixtures(posteriors, var_names)
    exact = {
        name
        for name, each in posteriors.items()
        if isinstance(each, BaggedPosterior) and each.run.bags.enumerated
    }
    for parameter, mixtures in shared.items():
        densities = {name: mixture.density() for name, mixture in mixtures.items()}
        noise = {
            name: 0
            if name in exact and not isinstance(mixture, SampledMixture)
            else _noise(mixture)
            for name, mixture in mixtures.items()
        }
        for first, second in itertools.combinations(mixtures, 2):
            lows, highs = np.transpose([mixtures[name].quantile(ends) for name in (first, second)])
            span = highs.max() - lows.min()
            rows[parameter, first, second] = {
                "tv": total_variation(densities[first], densities[second]),
                "noise_floor": np.hypot(noise[first], noise[second]),
                "overlap": max(highs.min() - lows.max(), 0) / span if span else 1.0,
            }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(
        ["parameter", "first", "second"]
    )
