"""Limits on a formula's size, which are checked before its columns are built."""

from dataclasses import dataclass

MOST_COLUMNS = 1000
"""In a selection, besides the intercept. Each bag holds the cross-products of every pair."""
MOST_VALUES = 2**28
"""Rows times columns in a selection: 2 GB of floats."""
MOST_FITTED_COLUMNS = 2000
"""In one regression. Each bag solves for them all, which costs their cube."""
MOST_TERMS = 10_000
"""Products are not written out past this. No regression on so many terms fits in memory."""


@dataclass(frozen=True)
class Limits:
    """What a formula may grow to on so many rows, in a selection or in one regression."""

    subsets: bool
    rows: int = 0

    def check(self, columns: int, remedy: str, *, bound: str = "") -> None:
        """``bound`` qualifies a count that is not exact, as "at least " does."""
        if not self.subsets and columns > MOST_FITTED_COLUMNS:
            raise ValueError(
                f"The regression has {bound}{columns:,} columns, and can have at most "
                f"{MOST_FITTED_COLUMNS:,}. {remedy}"
            )
        if not self.subsets:
            return
        if columns > MOST_COLUMNS:
            raise ValueError(
                f"The formula gives {bound}{columns:,} columns besides the intercept, and select "
                f"takes at most {MOST_COLUMNS:,}. {remedy}"
            )
        if columns * self.rows > MOST_VALUES:
            raise ValueError(
                f"The formula gives {bound}{columns:,} columns of {self.rows:,} rows, which is "
                f"{columns * self.rows:,} values, and select takes at most {MOST_VALUES:,}. Use at "
                f"most {MOST_VALUES // self.rows:,} columns, or a sample of "
                f"{MOST_VALUES // columns:,} rows."
            )

    def too_many_terms(self, terms: int, *, bound: str = "") -> ValueError:
        limit = (
            f"select takes at most {MOST_COLUMNS:,} columns"
            if self.subsets
            else f"a regression takes at most {MOST_TERMS:,}"
        )
        return ValueError(
            f"The formula gives {bound}{terms:,} terms, each of one column or more, and {limit}. "
            "Name fewer predictors, or only the interactions that matter, as in 'y ~ a + b + a:b'."
        )
