"""Check a graph for new rows against the fitted model, before it is used.

Given the fitted rows, all of them and then a subset, it must reproduce their log-likelihood.
"""

import numpy as np
from pymc.distributions.distribution import support_point
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import io_toposort

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.model.generative import Opened, Reader
from bayesbag.fitters.pymc.model.response_means import log_density_of
from bayesbag.fitters.pymc.model.row_axes import RowAxes
from bayesbag.fitters.pymc.model.symbolic import Symbol, generators, unchecked_by_row

_TOLERANCE = {"float32": 1e-3, "float64": 1e-6}
_MAX_READER_SUBSET = 50


class RowMismatchError(ValueError):
    """A graph for new rows does not reproduce the fitted rows. The message says how."""


def remove_noise(graph: Symbol) -> Symbol:
    """Return ``graph`` with each random variable in it replaced by its support point."""
    replacements: dict[Symbol, Symbol] = {}
    for node in io_toposort([], [graph]):
        if hasattr(node.op, "ndim_supp") and generators(node.inputs):
            draw = node.default_output()
            point = support_point(draw).astype(draw.dtype)
            replacements[draw] = clone_replace(point, replacements, rebuild_strict=False)
    return clone_replace(graph, replacements, rebuild_strict=False)


def check_row_graph(rows: RowAxes, original: Symbol, rewritten: Symbol) -> None:
    """Raise a ``RowMismatchError`` unless ``rewritten`` gives the fitted rows their values.

    Args:
        rows: The inputs of ``rewritten`` that change with the rows.
        original: A log-likelihood or another value, with the fitted rows on its first axis.
        rewritten: The same for any rows.
    """
    opened = rows.opened
    [expected] = opened.at_fitted(unchecked_by_row([original]))
    evaluate = opened.function(unchecked_by_row([rewritten]))
    _compare(evaluate({})[0], expected, np.arange(rows.row_count))
    subset = rows.draw_subset()
    _compare(evaluate(rows.take_rows(subset))[0], expected, subset)


def check_reader(opened: Opened, reader: Reader, has_new_rows: bool) -> None:
    """Raise a ``ValueError`` unless ``reader`` reproduces the log-likelihood of the fitted rows."""
    name = opened.model.responses[0]
    logp = log_density_of(opened.graph(name), opened.observed(name))
    [expected] = opened.at_fitted(unchecked_by_row([logp]))
    table = reader.fitted_table
    subsets = [np.arange(len(table))]
    if has_new_rows:
        subset_size = min(max(len(table) // 2, 1), _MAX_READER_SUBSET)
        subsets.append(np.random.default_rng(0).permutation(len(table))[:subset_size])
    for indices in subsets:
        logp = reader(opened, table.iloc[indices] if has_new_rows else None, scored=True).logp
        [actual] = opened.at_fitted(unchecked_by_row([logp]))
        try:
            _compare(actual[: len(indices)], expected, indices)
        except RowMismatchError as error:
            raise ValueError(
                f"{name!r} cannot be rebuilt from a table: {error}. Compute its terms as columns "
                "of the data, and fit again."
            ) from None


def _compare(actual: Array, expected: Array, indices: Array) -> None:
    """``expected`` has all the fitted rows, and ``actual`` those at ``indices``."""
    given = f"given {len(indices):,} of the {len(np.atleast_1d(expected)):,} fitted rows"
    if not expected.ndim or actual.shape != (len(indices), *expected.shape[1:]):
        raise RowMismatchError(f"{given}, it has shape {actual.shape}")
    expected = expected[indices]
    tolerance = _TOLERANCE.get(expected.dtype.name, 0)
    scale = np.median(np.abs(expected[np.isfinite(expected)].astype(float)))
    is_close = np.isclose(actual, expected, tolerance, tolerance * scale, equal_nan=True)
    if not is_close.all():
        index = tuple(np.argwhere(~is_close)[0])
        raise RowMismatchError(
            f"{given}, it computes {actual[index]:.6g} for row {indices[index[0]]}, and the fitted "
            f"model {expected[index]:.6g}"
        )
