"""Set up the measuring of a posterior's stability."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from bayesbag.density.mixtures import Mixture
from bayesbag.fitters.protocol import Fitter
from bayesbag.influence.measure import Budget
from bayesbag.influence.tilting import TiltingFitter
from bayesbag.results import posterior_words
from bayesbag.results.cells import Cells, Scalar
from bayesbag.results.completion import Completion
from bayesbag.results.measuring import Quantity, Study, View
from bayesbag.running.run import Run

_EXACT_PAIRS = 240_000
"""Pairs of closed-form fits for one row's stability: a second, for an error of a few percent."""


class Subject(NamedTuple):
    """A row of the summary."""

    key: str
    scalar: Scalar
    standard: Mixture
    bagged: Mixture


def study_of(
    subjects: Mapping[str, Subject], run: Run, completion: Completion, row_mean: bool
) -> Study:
    """Of rows that are all closed forms or all draws; or of one ``row_mean``."""
    scalars, tilting = [subject.scalar for subject in subjects.values()], None
    variable, position = scalars[0]
    exact, complete = bool(variable.family), None
    if row_mean:
        effects = completion.direct_effects
        tilting = TiltingFitter(completion.fitter, variable.name, position, completion, effects)
    else:
        complete = completion.without_row_means(run.standard.draws)
    standard = Cells(scalars, [subject.standard for subject in subjects.values()], complete)
    bagged = Cells(scalars, [subject.bagged for subject in subjects.values()], complete)
    quantities = []
    for name, subject in subjects.items():
        density = subject.bagged.density()
        conditions = [posterior_words.lipschitz_condition(density, exact)]
        quantities.append(Quantity(subject.key, name, density.space, conditions=conditions))
    fitter: Fitter | None = tilting
    if exact:
        fitter = completion.fitter.for_marginals()
    elif not row_mean:
        fitter = completion.fitter.for_shared(run.bags, [scalar.variable for scalar in scalars])
    return Study(
        quantities,
        View(standard, standard.widths),
        View(bagged, bagged.widths, replace(run.fits, draws={}) if exact else None),
        Budget(_EXACT_PAIRS / len(subjects) ** 0.5) if exact else Budget(sampled=True),
        fitter=fitter,
    )
