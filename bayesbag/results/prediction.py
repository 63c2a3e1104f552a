"""What a result predicts for some rows, with and without bagging."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesbag.common import validate
from bayesbag.common.arrays import Array, chunks, one_blas_thread, systematic_choice
from bayesbag.fitters.predictive import Responses, RowModel, Seed
from bayesbag.fitters.protocol import STANDARD_DRAWS, ModelData, Variable
from bayesbag.influence.folds import FOLDS
from bayesbag.influence.local_rows import local_rows
from bayesbag.influence.predictors import CHUNK_VALUES, Predictor, even
from bayesbag.results.draw_order import rotate_chains, shuffle_bags
from bayesbag.results.labels import LIGHT_DRAWS, ArvizData, as_chains, inference_data
from bayesbag.results.printing import MOST_ROWS, Printable, Printout, counted, to_precision
from bayesbag.results.summaries import interval_ends

MOST_PREDICTED = 1_000_000
"""Values in one call."""

_USUAL_VALUES, _USUAL_DRAWS, _MOST_VALUES = 2**24, 1000, 10**8
"""Draws x values. Past the first, draws are cut, but to fewer than 1,000 only past the last."""
_IDATA_VALUES = 2**24
"""In each of its arrays: 134 MB."""


class _Sample(NamedTuple):
    draws: Array
    """Draws x parameters, each bag's together."""
    bag_ids: Array
    """Each draw's bag."""


class Prediction(Printable):
    """The mean response of some rows, and a new observation of each. ``predict`` makes it.

    Examples:
        >>> import bayesbag as bb, numpy as np, pandas as pd
        >>> data = pd.DataFrame({"x": np.arange(30.0), "y": np.arange(30) * 2 + np.sin(range(30))})
        >>> model = bb.conjugate.LinearRegression.from_formula("y ~ x", data)
        >>> fit = bb.sample(model, random_seed=1)
        >>> fit.predict({"x": [10, 40]}).summary()["mean"].round().tolist()
        [20.0, 80.0]
    """

    def __init__(
        self,
        predictor: Predictor,
        new: object,
        var: str | None = None,
        row_model: RowModel | None = None,
    ) -> None:
        self._predictor, self._var = predictor, var
        self._model = model = row_model or predictor.fitter.row_model(new, False, var)
        self._is_new, self._summaries = new is not None, dict[float, pd.DataFrame]()
        mean, observation = model.responses(predictor.standard_draws(2), [0])
        self._shape = mean.shape[1:]
        self._observes = observation is not None and observation.shape == mean.shape
        if mean[0].size > MOST_PREDICTED:
            raise ValueError(
                f"One call predicts at most {MOST_PREDICTED:,} values; got {mean[0].size:,}. "
                "Give the rows in parts."
            )

    @property
    def name(self) -> str:
        """That of the response."""
        return self._model.name

    @property
    def columns(self) -> Mapping[str, ArrayLike]:
        """What the rows came with, by name."""
        return self._model.rows.columns

    def fitted_data(self) -> tuple[Mapping[str, ArrayLike], Array | None]:
        """The columns of the rows that the model was fitted to, and their observed response."""
        model = self._model
        if self._is_new:
            model = self._predictor.fitter.row_model(None, False, self._var)
        return model.rows.columns, model.observed

    def replicates(self, draws: int = 1000, *, standard: bool = False) -> Array:
        """New observations of the rows, as a plain array with the draws on its first axis.

        Args:
            draws: About how many, or as many as the fit holds.
            standard: If true, from the posterior of all the data.

        Raises:
            ValueError: If what is predicted has no noise of its own.
        """
        responses, _ = self._draw_responses(validate.whole_number("draws", draws, 2), standard)
        if (found := responses.observation) is None:
            raise ValueError(f"These rows have a mean {self.name!r}, but no observation of it.")
        return found

    @cached_property
    def _local(self) -> Array:
        def evaluate(draws: Array, seed: Seed) -> Array:
            mean, observation = self._model.responses(draws, seed)
            # A continuous observation also shows a noise that is local.
            if observation is None or observation.dtype.kind != "f" or self._predictor.resting:
                return mean
            return np.stack([mean, observation], -1)

        return local_rows(self._predictor, evaluate, self._shape[0])

    def _sample(self, draws: int, standard: bool) -> _Sample:
        predictor, bags = self._predictor, self._predictor.bags
        if standard:
            found = predictor.standard_draws(even(min(draws, STANDARD_DRAWS)))
            return _Sample(found, np.zeros(len(found), int))
        each, ids = predictor.bag_draws(draws)
        chosen: Array | slice = slice(None)
        if bags.enumerated:
            chosen = systematic_choice(bags.probability.repeat(each.shape[1]), draws)
        return _Sample(np.concatenate(each)[chosen], ids.repeat(each.shape[1])[chosen])

    def _responses(self, sample: _Sample, standard: bool, origin: Array | None = None) -> Responses:
        """Given an ``origin``, the distances from it, in single precision."""
        draws, model, seed = sample.draws, self._model, self._predictor.bags.seed
        others = None
        if not standard and self._local.any():
            others = np.resize(self._sample(len(draws), standard=True).draws, draws.shape)

        def at(own: Array, *stream: int) -> list[Array]:
            return [each for each in model.responses(own, [seed, *stream]) if each is not None]

        def of(part: slice) -> list[Array]:
            found = at(draws[part], standard, part.start)
            if others is not None:
                found = list(map(np.array, found))
                for each, own in zip(found, at(others[part], 2, part.start), strict=True):
                    each[:, self._local] = own[:, self._local]
            if origin is None:
                return found
            return [(each - origin).astype(np.float32) for each in found[: 1 + self._observes]]

        whole: list[Array] = []
        parts = list(chunks(len(draws), CHUNK_VALUES // int(np.prod(self._shape))))
        for part, found in zip(parts, self._predictor.workers.map(of, parts), strict=True):
            whole = whole or [np.empty((len(draws), *e.shape[1:]), e.dtype) for e in found]
            for array, each in zip(whole, found, strict=True):
                array[part] = each
        return Responses(whole[0], whole[1] if len(whole) > 1 else None)

    def _draw_responses(self, draw_count: int, standard: bool) -> tuple[Responses, Array]:
        """Return responses in the order that ``draw_order`` gives this fit, and their bag IDs."""
        sample = self._sample(draw_count, standard)
        key = self._predictor.fingerprint
        order = (
            rotate_chains(len(sample.draws), key) if standard else shuffle_bags(sample.bag_ids, key)
        )
        mean, observation = self._responses(sample, standard)
        responses = Responses(mean[order], None if observation is None else observation[order])
        return responses, sample.bag_ids[order]

    def _figures(self, ends: dict[str, float], standard: bool) -> dict[str, Array]:
        size = int(np.prod(self._shape))
        usual = min(_USUAL_VALUES // size, LIGHT_DRAWS) // self._model.passes
        most = min(max(usual, _USUAL_DRAWS), _MOST_VALUES // size)
        sample = self._sample(most, standard)
        # Whole, so that counts stay whole.
        origin = self._model.responses(sample.draws[:2], [0]).mean[0]
        origin = np.nan_to_num(origin, posinf=0, neginf=0)
        origin = np.where(abs(origin) > 1000, origin.round(), 0)
        mean, observation = self._responses(sample, standard, origin)
        exact = standard or self._predictor.bags.enumerated
        runs = np.arange(len(mean)) // 2 if exact else sample.bag_ids
        runs = runs * FOLDS * 2 // (runs[-1] + 1) if standard else runs
        starts = np.unique(runs, return_index=True)[1]
        shared_errors = np.broadcast_to(self._model.mean_error, self._shape).ravel()

        @np.errstate(invalid="ignore")  # An infinite mean has no sd.
        def of(part: slice) -> list[Array]:
            values = np.ascontiguousarray(mean.reshape(len(mean), -1)[:, part].T, float)
            level, centre = origin.ravel()[part], values.mean(1)
            quantiles = level + _quantiles(values.copy(), ends)
            values -= centre[:, None]
            sums = np.add.reduceat(values, starts, 1)
            error = np.sqrt(np.vecdot(sums, sums) * len(starts) / max(len(starts) - 1, 1)) / len(
                mean
            )
            error = np.hypot(error, shared_errors[part])
            found = [level + centre, np.sqrt(np.vecdot(values, values) / len(mean))]
            found += [*quantiles, error]
            if observation is not None:
                own = np.ascontiguousarray(observation.reshape(len(mean), -1)[:, part].T)
                found += list(level + _quantiles(own, ends))
            return found

        names = ["mean", "sd", *ends, "mcse_mean", *(f"new_{name}" for name in ends)]
        parts = self._predictor.workers.map(of, chunks(size, CHUNK_VALUES // len(mean)))
        return dict(zip(names, np.hstack(list(parts)), strict=False))

    @property
    def _coords(self) -> dict[str, pd.Index]:
        coords, items = {"row": self._model.rows.labels}, self._model.items
        for axis, length in enumerate(self._shape[1:], 1):
            named = items is not None and len(items) == length
            coords[f"{self.name}_dim_{axis}"] = pd.Index(items) if named else pd.RangeIndex(length)
        return coords

    def summary(self, ci_prob: float = 0.89) -> pd.DataFrame:
        """Bagged and standard figures for each row, with equal-tailed intervals.

        Args:
            ci_prob: The probability of the intervals.

        Returns:
            A row for each row, or for each of its values if it has several. ``mean``, ``sd``, the
            interval and ``mcse_mean`` are of the mean response, and the ``new_`` interval is of a
            new observation. Each has a ``standard_`` twin. Where they apply, ``new_group`` marks
            the rows of groups that were not fitted, and ``local`` those that read a local value,
            whose figures all come from the standard posterior.
        """
        if ci_prob not in self._summaries:
            ends, repeats = interval_ends(ci_prob), int(np.prod(self._shape[1:]))
            with one_blas_thread():
                bagged, standard = (self._figures(ends, each) for each in (False, True))
            local = self._local.repeat(repeats)
            columns = {name: np.where(local, standard[name], own) for name, own in bagged.items()}
            columns |= {f"standard_{name}": values for name, values in standard.items()}
            for name, marks in (("new_group", self._model.new_groups), ("local", self._local)):
                if marks is not None and marks.any():
                    columns[name] = marks.repeat(repeats)
            [index, *others] = self._coords.values()
            if others:
                index = pd.MultiIndex.from_product(
                    [index.to_flat_index(), *others], names=list(self._coords)
                )
            self._summaries[ci_prob] = pd.DataFrame(columns, index)
        return self._summaries[ci_prob].copy()

    def _idata(self, standard: bool) -> ArvizData:
        most = np.clip(_IDATA_VALUES // np.prod(self._shape), FOLDS, LIGHT_DRAWS)
        responses, bag_ids = self._draw_responses(int(most), standard)
        model, groups = self._model, {}
        names = {"posterior": f"{self.name}_mean", "posterior_predictive": self.name}
        for (group, name), values in zip(names.items(), responses, strict=True):
            if values is not None:
                coords = dict(list(self._coords.items())[: values.ndim - 1])
                own = as_chains({name: values[None]}, [Variable(name, coords)])
                bag = xr.DataArray(bag_ids.reshape(own["bag"].shape), dims=own["bag"].dims)
                groups[group] = own.drop_vars("bag") if standard else own.assign_coords(bag=bag)
        data = {}
        if model.observed is not None:
            coords = dict(list(self._coords.items())[: model.observed.ndim])
            data["observed_data"] = {self.name: ModelData(coords, model.observed)}
        return inference_data(groups, data)

    @cached_property
    def idata(self) -> ArvizData:
        """Bagged draws as ArviZ data. For a response ``y``, the group ``posterior`` has its mean
        ``y_mean``, and ``posterior_predictive`` has a new ``y``."""
        return self._idata(standard=False)

    @cached_property
    def standard_idata(self) -> ArvizData:
        """The same from the posterior of all the data."""
        return self._idata(standard=True)

    @property
    def heading(self) -> str:
        """What was predicted, from what."""
        rows = counted(self._shape[0], "new row" if self._is_new else "fitted row")
        return f"Prediction of {self.name} for {rows}: {self._predictor.bags}"

    def _printout(self) -> Printout:
        return prediction_printout(self.heading, self.summary())


def prediction_printout(heading: str, summary: pd.DataFrame) -> Printout:
    ends, new_ends = (list(summary.filter(regex=rf"^{start}\d")) for start in ("", "new_"))
    head = summary[["mean", "sd", *ends, "mcse_mean", "standard_mean", "standard_sd", *new_ends]]
    head = head.head(MOST_ROWS)
    text = head.apply(lambda column: list(map(to_precision, column, head["sd"])))
    text["mcse_mean"] = [f"{error:.1g}" for error in head["mcse_mean"].round(12)]
    lines = ["mean, sd and the interval are of the mean response."]
    if new_ends:
        lines[0] += " The new_ interval is of a new observation."
    if "new_group" in summary:
        rows = counted(summary["new_group"].sum(), "row")
        lines.append(f"In {rows} the group is new, so its effects are drawn from their prior.")
    if "local" in summary:
        lines.append(
            f"In {counted(summary['local'].sum(), 'row')} the prediction reads a local value, "
            "which bags say nothing about. There it comes from the standard posterior."
        )
    return Printout(heading, pd.concat([text, summary.iloc[MOST_ROWS:, :0]]), lines)


def _quantiles(values: Array, ends: dict[str, float]) -> Array:
    """Along the last axis, in place. They are values that were drawn, so a count stays whole."""
    values.sort(1)
    return values[:, [int(q * values.shape[1]) for q in ends.values()]].T
