"""What a built-in model needs to draw from its sums, so that a saved result need hold no draws."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesbag.common import validate
from bayesbag.fitters.conjugate.conjugate_model import ConjugateModel
from bayesbag.fitters.conjugate.count_models import (
    BetaBinomial,
    DirichletCategorical,
    GammaExponential,
    GammaPoisson,
)
from bayesbag.fitters.conjugate.normal_models import Normal, NormalMean
from bayesbag.fitters.conjugate.products import CrossProducts
from bayesbag.fitters.conjugate.regression import LinearRegression

# These names are part of the saved format. A file has them without their underscores.
_FORMS: dict[str, tuple[type[ConjugateModel], str]] = {
    "BetaBinomial": (BetaBinomial, "alpha beta"),
    "GammaPoisson": (GammaPoisson, "shape rate"),
    "GammaExponential": (GammaExponential, "shape rate"),
    "DirichletCategorical": (DirichletCategorical, "concentration"),
    "NormalMean": (NormalMean, "prior_mean sigma _prior_count _origin"),
    "Normal": (Normal, "prior_mean prior_count prior_shape prior_scale _origin"),
    "LinearRegression": (
        LinearRegression,
        "improper _prior _prior_gram _log_prior_volume _basis _offset",
    ),
}


@dataclass(frozen=True, eq=False)
class ClosedForm:
    family: str
    constants: Mapping[str, Any]

    def model(self) -> ConjugateModel:
        """One with no rows, which can only ``simulate``."""
        validate.one_of("closed form", self.family, _FORMS)
        kind, names = _FORMS[self.family]
        model = object.__new__(kind)
        vars(model).update({name: self.constants[name.lstrip("_")] for name in names.split()})
        if kind is LinearRegression:
            model.statistics = CrossProducts(np.empty((0, len(self.constants["prior_gram"]))))
        return model


def closed_form_of(model: ConjugateModel) -> ClosedForm | None:
    """None for a user's own class, whose code no file holds."""
    for family, (kind, names) in _FORMS.items():
        if type(model) is kind:
            return ClosedForm(
                family, {name.lstrip("_"): getattr(model, name) for name in names.split()}
            )
    return None
