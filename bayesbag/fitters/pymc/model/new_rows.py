"""Find what a PyMC model predicts or scores on the user's new rows, or on the fitted ones."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.traversal import graph_inputs

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.model.generative import Generative, Opened, Parameters, Target
from bayesbag.fitters.pymc.model.graph_rows import GraphRows
from bayesbag.fitters.pymc.model.new_data import read_new_data
from bayesbag.fitters.pymc.model.other_rows import (
    RowGraph,
    freeze_level_summaries,
    read_row_graph,
    rewrite_for_other_rows,
)
from bayesbag.fitters.pymc.model.response_means import log_density_of
from bayesbag.fitters.pymc.model.row_axes import RowAxes
from bayesbag.fitters.pymc.model.row_check import check_reader
from bayesbag.fitters.pymc.model.symbolic import Symbol, interpreted, op_name
from bayesbag.inputs.regression_rows import refuse_missing
from bayesbag.resampling.units import Rows


def model_rows(
    model: Generative,
    parameters: Parameters,
    pool: Array,
    rows: Rows,
    local: Collection[str],
    new: object,
    scored: bool,
    var: str | None,
) -> GraphRows:
    """As ``row_model``. ``rows`` are the fitted ones, and the rest is as for ``GraphRows``."""
    if var is not None:
        validate.one_of(
            "variable", var, [*model.observed, *model.weighed] if scored else model.variables
        )
    if model.reader is not None and (var is None or var in model.observed):
        opened = Opened(model, parameters)
        target = model.reader(opened, new, scored)
        check_reader(opened, model.reader, new is not None)
        return GraphRows(opened, target, pool, local)
    names = [var] if var else [*model.responses, *(model.weighed if scored else ())]
    if not names:
        raise ValueError("The model's likelihood is a Potential. Name what to predict: var=...")
    if new is None:
        opened = Opened(model, parameters)
        return GraphRows(opened, _on_fitted_rows(opened, names[0], rows), pool)
    opened = Opened(model, parameters, is_new=True)
    target = _on_new_rows(opened, names if scored else names[:1], scored, new)
    return GraphRows(opened, target, pool, local)


def _predicted(
    opened: Opened, name: str, graph: Symbol, rows: Rows, shape: tuple[int, ...]
) -> Target:
    if name not in opened.model.observed:
        return Target(rows, name, mean=graph)
    try:
        opened.at_fitted([opened.graph(name)])
    except (NotImplementedError, RuntimeError) as error:
        raise ValueError(
            f"The distribution of {name!r} has no way to draw. Give it one, as with random=, or "
            "name a Deterministic to predict: var=..."
        ) from error
    return Target(rows, name, draw=graph, shape=shape)


def _on_fitted_rows(opened: Opened, name: str, rows: Rows) -> Target:
    graph, _, shape = read_row_graph(opened, name)
    if shape[0] != len(rows.labels):
        rows = _rows_of(opened.fitted, opened, shape[0], None)
    target = _predicted(opened, name, graph, rows, shape)
    if target.draw is None:
        return target
    return target._replace(observed=opened.at_fitted([opened.observed(name)])[0])


def _rows_of(
    data: Mapping[Symbol, Array], opened: Opened, length: int, labels: pd.Index | None
) -> Rows:
    columns = {
        each.name: values
        for each, values in data.items()
        if each not in opened.graphs and values.shape[:1] == (length,)
    }
    return Rows(
        pd.RangeIndex(length) if labels is None or len(labels) != length else labels, columns
    )


def _on_new_rows(opened: Opened, names: Sequence[str], scored: bool, new: object) -> Target:
    rewritten = {name: rewrite_for_other_rows(opened, name) for name in names}
    row_axes = _merge_row_axes(opened, rewritten.values())
    values, labels = read_new_data(opened.model, new, row_axes)
    opened.set_given(values)
    variables = {}
    row_counts: dict[str, int] = {}
    for name, (variable, rows) in rewritten.items():
        variable = freeze_level_summaries(opened, variable)
        variables[name] = variable if scored else variable._replace(value=None)
        row_counts |= _count_rows(name, variables[name], rows, labels)
    row_counts = row_counts or {
        leaf.name: array.shape[row_axes.get(leaf, 0)]
        for leaf, array in values.items()
        if array.ndim
    }
    if len(set(row_counts.values())) != 1 or min(row_counts.values()) < 1:
        raise ValueError(
            f"The new data need one length, which is their number of rows; got {row_counts}."
            + " Score one response at a time, with var=." * (len(names) > 1)
        )
    [row_count] = set(row_counts.values())
    new_rows = _rows_of(opened.given, opened, row_count, labels)
    for _, rows in rewritten.values():
        opened.set_given(rows.resize_lengths(row_count))
    if not scored:
        [(name, variable)] = variables.items()
        return _predicted(opened, name, variable.graph, new_rows, variable.shape)
    logps = [_make_row_logp(opened, *pair, new_rows.labels) for pair in variables.items()]
    return Target(new_rows, " and ".join(names), logp=pt.add(0.0, *logps))


def _merge_row_axes(
    opened: Opened, variables: Collection[tuple[RowGraph, RowAxes]]
) -> dict[Symbol, int]:
    """Return the row axes of the data that ``variables`` read, and of other variables' data."""
    used = set(graph_inputs([variable.graph for variable, _ in variables]))
    row_counts = {rows.row_count for _, rows in variables}
    unused = {
        leaf: axis
        for leaf, values in opened.model.data.items()
        for axis in reversed(range(values.ndim))
        if leaf not in used and values.shape[axis] in row_counts
    }
    return unused | {leaf: axis for _, rows in variables for leaf, axis in rows.axes.items()}


def _count_rows(
    name: str, variable: RowGraph, rows: RowAxes, labels: pd.Index | None
) -> dict[str, int]:
    """Check that the new data have all that ``variable`` reads, and return each array's rows."""
    given = rows.opened.given
    leaves = list(graph_inputs([graph for graph in variable[:2] if graph is not None]))
    by_row = [leaf for leaf in leaves if leaf in rows.axes]
    if absent := [leaf.name for leaf in by_row if leaf not in given]:
        raise ValueError(
            f"The new data lack {validate.listed(absent)}, which {name!r} needs for each row. "
            f"They have {validate.listed(leaf.name for leaf in given) or 'none'}."
        )
    for leaf in leaves:
        if leaf in by_row:
            refuse_missing(leaf.name, np.isnan(given[leaf]).swapaxes(0, rows.axes[leaf]), labels)
        elif leaf in given:
            refuse_missing(leaf.name, np.isnan(given[leaf]))
    return {
        leaf.name: given[leaf].shape[rows.axes[leaf]] - rows.get_offset(leaf) for leaf in by_row
    }


def _make_row_logp(opened: Opened, name: str, variable: RowGraph, labels: pd.Index) -> Symbol:
    """Return the log-likelihood of each new row. A Potential is its own."""
    logp = variable.graph
    if variable.value is not None:
        if not variable.graph.dtype.startswith("float"):
            _check_integer_response(opened, name, variable.value, labels)
        logp = log_density_of(variable.graph, variable.value)
    return logp.sum(tuple(range(1, logp.ndim)), dtype="float64")


def _check_integer_response(opened: Opened, name: str, value: Symbol, labels: pd.Index) -> None:
    """PyMC would truncate a fraction, and score another value."""
    while op_name(value) in ("Cast", "SpecifyShape"):
        value = value.owner.inputs[0]
    [values] = interpreted([], opened.of_position([value], opened.given))()
    if (is_fraction := values % 1 != 0).any():
        raise ValueError(
            f"{name!r} is discrete, so its values must be integers; got {values[is_fraction][0]} "
            f"in row {labels[np.argwhere(is_fraction)[0, 0]]}."
        )
