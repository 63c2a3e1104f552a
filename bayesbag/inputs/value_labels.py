"""Apply the value labels of Stata, SPSS and R's haven to a column of codes."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import pandas as pd


def apply_value_labels(codes: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    """Return a categorical in the order of ``codes`` if every code present is in ``labels``.

    Otherwise return ``codes``: a label on a few values, such as 99 "Refused", makes no factor.
    Codes that share a label stay apart, as ``"Other (8)"`` and ``"Other (9)"``.
    """
    indices, present = codes.factorize(sort=True)
    if not len(present) or not all(code in labels for code in present):
        return codes
    label_counts = Counter(labels.values())
    levels = [
        labels[code]
        if label_counts[labels[code]] == 1 and labels[code].strip()
        else f"{labels[code]} ({str(code).removesuffix('.0')})".lstrip()
        for code in present
    ]
    return pd.Series(pd.Categorical.from_codes(indices, levels, ordered=True), codes.index)


def mask_blank_text(column: pd.Series) -> pd.Series:
    """Return ``column`` with blank text as missing, which is how Stata and SPSS store that."""
    if pd.api.types.infer_dtype(column) != "string":
        return column
    return column.mask(column.str.strip() == "")
