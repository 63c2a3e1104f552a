"""ArviZ's container for bagged draws, with a warning when a log-likelihood is added to it.

``az.loo`` takes the draws for one posterior of all the rows, and has no way to know otherwise.
"""

import warnings
from typing import Any

import arviz
import xarray as xr


def _warn_if_log_likelihood(group: object) -> None:
    if group == "log_likelihood":
        warnings.warn(
            "A log_likelihood group was added to bagged draws. az.loo and az.compare would give "
            "too low an elpd from it, since they assume one posterior of all the rows. Use "
            "fit.score() for the bagged elpd, or give them fit.standard_idata.",
            stacklevel=3,
        )


if arviz.__version__.startswith("0."):

    class BaggedInferenceData(arviz.InferenceData):
        """Before ArviZ 1, a group is an attribute."""

        def __setattr__(self, name: str, value: Any) -> None:
            _warn_if_log_likelihood(name)
            super().__setattr__(name, value)


class BaggedDataTree(xr.DataTree):
    """From ArviZ 1, a group is a child node."""

    __slots__ = ()

    def __setitem__(self, key: str, value: Any) -> None:
        _warn_if_log_likelihood(key)
        super().__setitem__(key, value)
