"""What a PyMC model's positions say of some rows."""

from collections.abc import Collection, Sequence

import numpy as np

from bayesbag.common.arrays import Array, chunks
from bayesbag.fitters.predictive import Responses, ResponseType, RowModel, Seed
from bayesbag.fitters.pymc.model import response_means
from bayesbag.fitters.pymc.model.drawing import MISFITS, Batched
from bayesbag.fitters.pymc.model.generative import Opened, Target
from bayesbag.fitters.pymc.model.integrated_means import (
    IntegratedMean,
    count_reference_draws,
    make_integrated_mean,
    split_parameters,
)
from bayesbag.fitters.pymc.model.new_groups import with_new_groups
from bayesbag.fitters.pymc.model.replication_target import make_replication_target
from bayesbag.fitters.pymc.model.symbolic import Symbol, generators, unchecked_by_row
from bayesbag.inputs.response_scale import ResponseScale

_SETUP_BATCH_SIZE = 200


class GraphRows(RowModel):
    """A target's graphs may have more rows than it has, which are left out."""

    def __init__(
        self, opened: Opened, target: Target, pool: Array, local: Collection[str] = ()
    ) -> None:
        """``pool`` has the standard draws, and ``local`` is as for ``with_new_groups``."""
        self.rows, self.name, self.items = target.rows, target.name, target.items
        self.observed, self._length = target.observed, len(target.rows.labels)
        self._position, self._example = opened.parameters.position, opened.parameters.example
        self._source = opened, target, pool
        self._integrated_mean: IntegratedMean | None = None
        graphs = {"draw": target.draw, "mean": target.mean}
        if target.logp is not None:
            graphs = {"logp": target.logp}
        elif target.draw is not None and target.mean is None:
            graphs["mean"] = response_means.mean_of(target.draw)
        graphs = {name: graph for name, graph in graphs.items() if graph is not None}
        grown, marks = with_new_groups(opened, list(graphs.values()), local)
        if marks := [each[: self._length] for each in marks if len(each) >= self._length]:
            self.new_groups = np.any([each.reshape(len(each), -1).any(1) for each in marks], 0)
        try:
            final = dict(zip(graphs, opened.of_position(grown, opened.given), strict=True))
            if "draw" in final and "mean" not in final:
                final["parameters"] = self._set_integrated_mean(target.draw, final["draw"], pool)
            self._names, self._function = list(final), self._batched(list(final.values()))
            examples = dict(zip(self._names, self._function(self._example[None]), strict=True))
            shapes = [each.shape[1:] for name, each in examples.items() if name != "parameters"]
        except MISFITS as error:
            raise ValueError(
                f"{self.name!r} cannot be computed for these {self._length:,} rows "
                f"({str(error).splitlines()[0]}). Give each array that goes with them, and write "
                "the model with no fixed number of rows."
            ) from error
        if any(not shape or not 0 <= shape[0] - self._length <= 1 for shape in shapes):
            raise ValueError(f"{self.name!r} has shape {shapes[0]} for {self._length:,} rows.")

    def compute_scale(self) -> ResponseScale:
        return (self._source[1].compute_scale or super().compute_scale)()

    def prepare_replication(self) -> tuple[RowModel, ResponseType]:
        opened, target, pool = self._source
        uncensored, response_type = make_replication_target(opened, target)
        return self if uncensored is target else GraphRows(opened, uncensored, pool), response_type

    def _batched(self, graphs: Sequence[Symbol]) -> Batched:
        return Batched(self._position, unchecked_by_row(graphs), self._example)

    def _set_integrated_mean(self, template: Symbol, draw: Symbol, pool: Array) -> Symbol:
        """Return the graph of the parameters that ``_integrated_mean`` takes.

        ``template`` is ``draw`` before it got the new data, and effects for new groups.
        """
        logp = response_means.log_density_of(template, template.type())
        effect_generators = generators([logp])
        own_generators = [rng for rng in generators([template]) if rng not in effect_generators]
        parameters, vector, draw = split_parameters(
            draw, own_generators, self._position, self._example
        )
        evaluate = self._batched([parameters])
        pool = pool[:: -(-len(pool) // count_reference_draws(vector.type.shape[0]))]
        parts = chunks(len(pool), _SETUP_BATCH_SIZE)
        values = np.concatenate([evaluate(pool[part], [part.start])[0] for part in parts])
        self._integrated_mean = make_integrated_mean(vector, draw, values)
        self.passes = self._integrated_mean.passes
        if self._integrated_mean.shared_error is not None:
            self.mean_error = self._integrated_mean.shared_error[: self._length]
        return parameters

    def _evaluated(self, draws: Array, seed: Seed) -> dict[str, Array]:
        found = dict(zip(self._names, self._function(draws, seed), strict=True))
        if self._integrated_mean is not None:
            found["mean"] = self._integrated_mean(found.pop("parameters"), seed)
        return {name: values[:, : self._length] for name, values in found.items()}

    def responses(self, draws: Array, seed: Seed) -> Responses:
        found = self._evaluated(draws, seed)
        return Responses(found["mean"], found.get("draw"))

    def log_density(self, draws: Array, seed: Seed) -> Array:
        found = self._evaluated(draws, seed)["logp"]
        return np.fmax(found.reshape(*found.shape[:2], -1).sum(2, dtype=float), -np.inf)
