"""Rewrite the graph of a value for each fitted row into one for other rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs

from bayesbag.common import validate
from bayesbag.fitters.pymc.model.generative import Opened
from bayesbag.fitters.pymc.model.new_groups import lookups
from bayesbag.fitters.pymc.model.resizing import resize_draw
from bayesbag.fitters.pymc.model.response_means import log_density_of
from bayesbag.fitters.pymc.model.row_axes import RowAxes, find_direct_inputs, find_row_axes
from bayesbag.fitters.pymc.model.row_check import RowMismatchError, check_row_graph, remove_noise
from bayesbag.fitters.pymc.model.summary_freezing import (
    find_level_summaries,
    find_summaries,
    list_given_data,
)
from bayesbag.fitters.pymc.model.symbolic import Symbol, is_array

_NUDGE = 1e-3


class RowGraph(NamedTuple):
    """A variable as a graph of the model's inputs."""

    graph: Symbol
    """A draw of it, or its value if it is deterministic."""
    value: Symbol | None
    """What is observed of it, or inferred if it is latent."""
    shape: tuple[int, ...]
    """On the fitted rows."""

    def make_probe(self) -> Symbol:
        """Return a deterministic graph that shows its rows: the log density, if it has a value."""
        if self.value is None:
            return remove_noise(self.graph)
        return log_density_of(self.graph, self.value)


def read_row_graph(opened: Opened, name: str) -> RowGraph:
    """Return the variable ``name`` on the fitted rows."""
    graph = opened.graph(name)
    value = opened.observed(name) if name in opened.model.observed else None
    shape = opened.at_fitted([graph if value is None else value])[0].shape
    if not shape:
        raise ValueError(f"{name!r} is a single value, so it has no rows. See the summary for it.")
    return RowGraph(graph, value, shape)


def rewrite_for_other_rows(opened: Opened, name: str) -> tuple[RowGraph, RowAxes]:
    """Return the variable ``name`` for any rows, and the inputs that change with them.

    Summaries of the fitted rows are frozen, and each row's own latent values are drawn afresh.

    Raises:
        ValueError: If the result does not reproduce the fitted rows.
    """
    variable = read_row_graph(opened, name)
    row_count = variable.shape[0]
    length = pt.lscalar()
    opened.fitted[length] = np.array(row_count)
    originals = [variable]
    try:
        originals += _find_row_latents(opened, variable)
        rewritten = [_resize(original, length) for original in originals]
        graphs = _flatten(rewritten)
        rows = find_row_axes(opened, name, graphs, row_count)
        latents = [latent.value for latent in originals[1:]]
        rows = replace(
            rows, axes={**rows.axes, **dict.fromkeys(latents, 0)}, lengths=[*rows.lengths, length]
        )
        summaries = find_summaries(opened, graphs, rows.axes, rows.lengths, row_count)
        rewritten = _replace_in(rewritten, summaries)
        rewritten = _replace_in(
            rewritten, _stretch_constants(_flatten(rewritten), row_count, length)
        )
        for original, candidate in zip(originals, rewritten, strict=True):
            check_row_graph(rows, original.make_probe(), candidate.make_probe())
    except Exception as error:  # PyMC has many ways to fail at resizing a distribution.
        raise ValueError(_explain_failure(opened, name, originals, error)) from error
    graph = rewritten[0].graph
    for latent in rewritten[1:]:
        graph = clone_replace(graph, {latent.value: latent.graph}, rebuild_strict=False)
    data_axes = {leaf: axis for leaf, axis in rows.axes.items() if leaf in opened.model.data}
    return rewritten[0]._replace(graph=graph), replace(rows, axes=data_axes)


def freeze_level_summaries(opened: Opened, variable: RowGraph) -> RowGraph:
    """Freeze the summaries of the data about groups, where the new data replace or extend those."""
    summaries: dict[Symbol, Symbol] = {}
    for table, axis, _ in lookups([variable.graph]):
        if list_given_data(opened, table):
            level_count = opened.at_fitted([table])[0].shape[axis]
            summaries |= find_level_summaries(opened, table, level_count)
    return _replace_in([variable], summaries)[0]


def _flatten(variables: Sequence[RowGraph]) -> list[Symbol]:
    return [graph for variable in variables for graph in variable[:2] if graph is not None]


def _replace_in(
    variables: Sequence[RowGraph], replacements: Mapping[Symbol, Symbol]
) -> list[RowGraph]:
    graphs = iter(clone_replace(_flatten(variables), dict(replacements), rebuild_strict=False))
    return [
        RowGraph(next(graphs), None if variable.value is None else next(graphs), variable.shape)
        for variable in variables
    ]


def _resize(variable: RowGraph, length: Symbol) -> RowGraph:
    graph = resize_draw(variable.graph, variable.shape, 0, length)
    return variable if graph is None else variable._replace(graph=graph)


def _find_row_latents(opened: Opened, variable: RowGraph) -> list[RowGraph]:
    """Return the parameters with one independent value for each row, each before its parents."""
    variables = [variable]
    for name, value in reversed(opened.values.items()):
        shape = opened.fitted[value].shape
        if shape[:1] != variable.shape[:1]:
            continue
        readers = [reader for reader in variables if value in find_direct_inputs([reader.graph])]
        if readers and all(_affects_own_row_only(opened, value, reader) for reader in readers):
            draw = opened.draw(name)
            if resize_draw(draw, shape, 0, shape[0]) is not None:
                variables.append(RowGraph(draw, value, shape))
    return variables[1:]


def _affects_own_row_only(opened: Opened, value: Symbol, reader: RowGraph) -> bool:
    fitted = opened.fitted[value]
    evaluate = opened.function([reader.make_probe()])
    half = np.random.default_rng(0).permutation(len(fitted)) % 2 == 0
    moved = fitted + _NUDGE * fitted if fitted.dtype.kind == "f" else np.roll(fitted, 1, 0)
    [before] = evaluate({})
    for changed in (half, ~half):
        [after] = evaluate({value: np.where(changed, moved.T, fitted.T).T.astype(fitted.dtype)})
        if before.shape[:1] != half.shape or not np.allclose(
            after[~changed], before[~changed], rtol=1e-12, atol=0, equal_nan=True
        ):
            return False
    return True


def _find_row_constants(graphs: Sequence[Symbol], row_count: int) -> dict[Symbol, int]:
    """Return the constants that have an axis of length ``row_count``, with that axis."""
    return {
        leaf: leaf.data.shape.index(row_count)
        for leaf in graph_inputs(graphs)
        if is_array(leaf) and row_count in leaf.data.shape
    }


def _is_same_in_every_row(constant: Symbol, axis: int) -> bool:
    return bool((constant.data == constant.data.take([0], axis)).all())


def _stretch_constants(
    graphs: Sequence[Symbol], row_count: int, length: Symbol
) -> dict[Symbol, Symbol]:
    """Return a replacement with ``length`` rows for each constant that is the same in all rows."""
    return {
        leaf: pt.repeat(leaf.data.take([0], axis), length, axis)
        for leaf, axis in _find_row_constants(graphs, row_count).items()
        if _is_same_in_every_row(leaf, axis)
    }


def _explain_failure(
    opened: Opened, name: str, variables: Sequence[RowGraph], error: Exception
) -> str:
    """Name what ties the first of ``variables`` to the fitted rows. The others are row latents."""
    row_count = variables[0].shape[0]
    graphs = _flatten(variables)
    latents = {variable.value for variable in variables}
    direct = find_direct_inputs(graphs)
    for value in opened.parameters_in(graphs):
        if value in direct - latents and opened.fitted[value].shape[:1] == (row_count,):
            return (
                f"{name!r} reads {value.name!r}, whose {row_count:,} values tie the fitted rows "
                "together, as a latent series or a Gaussian process does. So it says nothing "
                "of new rows. Define their variable in the model, as gp.conditional does, and "
                "name it: predict(var=...)."
            )
    for leaf, axis in _find_row_constants(graphs, row_count).items():
        if not _is_same_in_every_row(leaf, axis):
            return (
                f"{name!r} reads an array of shape {leaf.data.shape}, with a value for each "
                "fitted row, that new data cannot replace. Wrap each predictor in pm.Data, "
                "and fit again."
            )
    names = [leaf.name for leaf in graph_inputs(graphs) if leaf.name and leaf in opened.model.data]
    reason = str(error).partition("\n")[0]
    if not isinstance(error, RowMismatchError):
        return (
            f"{name!r} cannot be rebuilt for another number of rows ({reason}). Write the model "
            "with no fixed number of rows, or its distribution as a CustomDist, and fit again."
        )
    return (
        f"A row of {name!r} depends on the other rows or on its position, so new rows cannot be "
        f"computed from {validate.listed(names)}: {reason}. Give each lag, rank or cumulative sum "
        "its own pm.Data, and fit again."
    )
