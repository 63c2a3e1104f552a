"""The option that makes runs of consecutive rows the units."""

from dataclasses import dataclass

from bayesbag.common import validate


@dataclass(frozen=True)
class Blocks:
    """Resample runs of consecutive rows whole, for rows that depend on their neighbours.

    Give it as ``groups``. Dated rows are taken in the order of their dates, and others in that of
    the table. The blocks do not overlap, and the last may be shorter. With ``strata``, each
    stratum's rows make blocks of their own. Stability and its guarantee are then about dropping
    one block.

    Args:
        length: Rows in a block. None takes it from how far the rows' influence on the fit is
            autocorrelated. 1 resamples single rows, even if they are dated.

    Raises:
        ValueError: If ``length`` is not a whole number of at least 1.

    References:
        Politis and White, "Automatic block-length selection for the dependent bootstrap".

    Examples:
        >>> import bayesbag as bb, numpy as np
        >>> result = bb.bag(np.mean, np.arange(100.0), groups=bb.Blocks(25), bags="all", cores=1)
        >>> result.counts.unit.values.tolist()
        ['0 to 24', '25 to 49', '50 to 74', '75 to 99']
    """

    length: int | None = None

    def __post_init__(self) -> None:
        if self.length is not None:
            validate.whole_number("The length of a block", self.length)
