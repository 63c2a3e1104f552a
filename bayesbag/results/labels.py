"""Put labels on arrays of draws, for xarray and ArviZ."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from bayesbag.common.arrays import Array
from bayesbag.fitters.protocol import DataGroups, Variable

if TYPE_CHECKING:
    import arviz

ArvizData: TypeAlias = "xr.DataTree | arviz.InferenceData"
"""The first with ArviZ 1, and the second before it."""

LIGHT_DRAWS = 8000
"""The most in ArviZ data, unless more are asked for. Its tools, and PyMC's, are made for so few."""


def row_names(variable: Variable) -> list[str]:
    """As ArviZ names a summary's rows: ``mu``, ``beta[0]``, ``z[a, 1]``."""
    if not variable.coords:
        return [variable.name]
    combinations = itertools.product(
        *(labels.to_flat_index().map(str) for labels in variable.coords.values())
    )
    return [f"{variable.name}[{', '.join(labels)}]" for labels in combinations]


def labelled(values: Array, coords: Mapping[str, pd.Index]) -> xr.DataArray:
    array = xr.DataArray(values, dims=list(coords))
    for dim, labels in coords.items():
        if isinstance(labels, pd.MultiIndex):
            names = [
                name if isinstance(name, str) and name not in coords else f"{dim}_level_{k}"
                for k, name in enumerate(labels.names)
            ]
            array = array.assign_coords(
                xr.Coordinates.from_pandas_multiindex(labels.set_names(names), dim)
            )
        else:
            plain = np.asarray(labels)
            array = array.assign_coords(
                {dim: plain.astype(str) if labels.inferred_type == "string" else plain}
            )
    return array


def get_bag_indices(draws: Array, chosen: Array | None = None) -> Array:
    """Return the bag of each of ``draws`` (bags x draws x any shape), as ``as_chains`` has them."""
    bag_count, draw_count = draws.shape[:2]
    indices = np.arange(bag_count).repeat(draw_count) if chosen is None else chosen // draw_count
    return indices.reshape(math.gcd(len(indices), 4), -1)


def as_chains(
    draws: Mapping[str, Array], variables: Sequence[Variable], chosen: Array | None = None
) -> xr.Dataset:
    """Lay draws out as 4 chains in which each bag's draws are adjacent.

    As chains of their own, bags would give a false R-hat; shuffled, a false effective size.
    ``chosen`` picks among all the draws, in that order.
    """
    picked = slice(None) if chosen is None else chosen
    bag = get_bag_indices(draws[variables[0].name], chosen)
    chains, draw_count = bag.shape
    sample = {"chain": pd.RangeIndex(chains), "draw": pd.RangeIndex(draw_count)}
    arrays = {
        variable.name: labelled(
            draws[variable.name]
            .reshape(-1, *variable.shape)[picked]
            .reshape(chains, -1, *variable.shape),
            sample | variable.coords,
        )
        for variable in variables
    }
    dataset = xr.Dataset(arrays, attrs={"inference_library": "bayesbag"})
    return dataset if "bag" in dataset.variables else dataset.assign_coords(bag=(list(sample), bag))


def light_draws(bags: int, each: int) -> Array:
    """Places among bags x draws: the same few of every bag, in a number that makes 4 chains."""
    kept, step = min(max(LIGHT_DRAWS // bags, 1), each), 4 // math.gcd(bags, 4)
    kept -= kept % step if step < kept < each else 0
    return (each * np.arange(bags)[:, None] + np.arange(kept) * each // kept).ravel()


def _move_factor_dims_last(dataset: xr.Dataset) -> xr.Dataset:
    """Order a group effect's dims as Bambi does, whose ``predict`` reads them by position."""
    return dataset.transpose(
        ..., *(dim for dim in dataset.dims if str(dim).endswith("__factor_dim"))
    )


def inference_data(
    draws: Mapping[str, xr.Dataset], data: DataGroups, is_bagged: bool = False
) -> ArvizData:
    """The installed ArviZ's own container, for these groups and a copy of the data.

    The coordinate ``bag`` becomes a variable of ``sample_stats``, because Bambi cannot read a
    posterior that has a second coordinate along ``draw``. With ``is_bagged``, adding a
    log-likelihood to the container warns.
    """
    import arviz

    from bayesbag.results import bagged_container

    groups = {name: _move_factor_dims_last(dataset) for name, dataset in draws.items()}
    for name, dataset in list(groups.items()):
        if "bag" in dataset.coords and "draw" in dataset["bag"].dims:
            groups[name] = dataset.drop_vars("bag")
            bag = dataset["bag"].reset_coords(drop=True)
            groups["sample_stats"] = groups.get("sample_stats", xr.Dataset()).assign(bag=bag)
    groups |= {
        group: xr.Dataset(
            {name: labelled(values.copy(), coords) for name, (coords, values) in arrays.items()}
        )
        for group, arrays in data.items()
        if arrays
    }
    if arviz.__version__.startswith("0."):
        return (bagged_container.BaggedInferenceData if is_bagged else arviz.InferenceData)(
            **groups
        )
    return (bagged_container.BaggedDataTree if is_bagged else xr.DataTree).from_dict(groups)
