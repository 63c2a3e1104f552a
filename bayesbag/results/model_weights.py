"""What a comparison and a selection share: weights on models, in words."""

from collections.abc import Sequence

import pandas as pd

from bayesbag.results.measuring import Quantity
from bayesbag.results.printing import decimals
from bayesbag.spaces import Simplex

SOURCE = "The weights come from marginal likelihoods, not from LOO, so they depend on the priors."

_SURE = 0.9
"""A weight from which a reader would take a model as chosen."""
_SEEN = 2
"""Monte Carlo errors, that a weight must exceed for its model to be named."""


def weights_quantity(key: str, models: int, conditions: Sequence[str] = ()) -> Quantity:
    return Quantity(key, "the model weights", Simplex(models), conditions=conditions)


def as_text(summary: pd.DataFrame) -> pd.DataFrame:
    top = summary["weight"].max()
    places = 3 if top > 0.1 else 4 if top > 1e-3 else 6
    return summary.apply(
        lambda column: [
            decimals(value, 2 if "evidence" in str(column.name) else places) for value in column
        ]
    )


def agreement(summary: pd.DataFrame, in_doubt: bool) -> str:
    """Say which model leads, without and with bagging. Dependent units confirm no choice."""
    standard, bagged = (
        summary.iloc[summary[name].argmax()] for name in ("standard_weight", "weight")
    )
    line = (
        f"The standard analysis gives {standard.name!r} a weight of "
        f"{standard['standard_weight']:.2g}; bagging gives it "
    )
    line += f"{standard['weight']:.2g}" if standard["weight"] else "next to none"
    # A search's top model may be one that a single bag favours.
    if standard.name != bagged.name and bagged["weight"] > _SEEN * bagged["mcse"]:
        line += f", and puts {bagged.name!r} first, with {bagged['weight']:.2g}"
    if bagged["weight"] >= _SURE:
        return f"{line}." if in_doubt else f"{line}. The choice holds up under resampling."
    if standard["standard_weight"] >= _SURE:
        return f"{line}. The standard choice is less sure than it looks: report the bagged weights."
    return f"{line}. The data do not single out one model: average over models."
