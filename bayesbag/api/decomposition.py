"""What bagging does to an estimator's bias and variance, over simulated data sets."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesbag.api.verbs import bag
from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.fitters.function_fitter import FunctionData
from bayesbag.influence.probe import jackknife
from bayesbag.resampling.bags import seed_of
from bayesbag.resampling.blocks import Blocks
from bayesbag.resampling.schemes import Scheme
from bayesbag.results.printing import Printable, Printout, with_error
from bayesbag.running.workers import Workers
from bayesbag.spaces import Space

_FITS = ("single", "one bag", "bagged")
_FEWEST_DATASETS = 3
"""A variance needs two, and the jackknife leaves one out."""
_FEWEST_BAGS = 2
"""The variance between bags needs two."""


@dataclass(frozen=True, repr=False, eq=False)
class BiasVariance(Printable):
    """The result of ``bb.bias_variance``: a function's error, with and without bagging.

    Figures are means over the output's values, with errors from a jackknife over data sets. The
    squared bias is estimated without bias, so it can come out just below 0.

    Attributes:
        table: For the ``single`` fit to all the data, ``one bag`` and the ``bagged`` fit: the
            ``squared_bias``, ``variance`` and ``squared_error``, each with its ``_mcse``. Without
            a truth it has only the variance.
        correlation: Between the fits to two bags of one data set.
        correlation_mcse: Its Monte Carlo error.
        bags: The number of bags for each data set.
        datasets: The number of simulated data sets.

    Examples:
        >>> import bayesbag as bb, numpy as np
        >>> def simulate(rng):
        ...     return rng.normal(size=20)
        >>> result = bb.bias_variance(np.median, simulate, bags=9, random_seed=1, cores=1)
        >>> result.table.index.tolist()
        ['single', 'one bag', 'bagged']
        >>> bool(result.variance_at(np.inf) < result.variance_at(1))
        True
    """

    table: pd.DataFrame
    correlation: float
    correlation_mcse: float
    bags: int
    datasets: int

    def variance_at(self, bags: ArrayLike) -> Array | float:
        """Predict the variance of the bagged fit for another number of bags.

        The mean of B fits with variance s^2 and correlation r has variance
        r s^2 + (1 - r) s^2 / B.

        Args:
            bags: B, or an array of them. It may be infinite.

        Returns:
            The variance, in the shape of ``bags``.
        """
        single = self.table["variance"]["one bag"]
        return single * (self.correlation + (1 - self.correlation) / np.asarray(bags, float))

    def _printout(self) -> Printout:
        names = [name for name in self.table if f"{name}_mcse" in self.table]
        table = {
            name: list(map(with_error, self.table[name], self.table[f"{name}_mcse"]))
            for name in names
        }
        correlation = with_error(self.correlation, self.correlation_mcse)
        remark = (
            f"The correlation between bags is {correlation}, "
            f"so more bags can bring the variance down to {self.variance_at(np.inf):.3g}."
        )
        heading = (
            f"Bias and variance over {self.datasets:,} simulated data sets, "
            f"with {self.bags:,} bags each"
        )
        return Printout(heading, pd.DataFrame(table, self.table.index), [remark])


@validate.keywords
def bias_variance(
    fn: Callable[..., ArrayLike],
    simulate: Callable[[np.random.Generator], FunctionData],
    truth: ArrayLike | None = None,
    *,
    datasets: int = 50,
    bags: int = 100,
    space: Space | None = None,
    vectorized: bool = False,
    scheme: Scheme | str | None = None,
    groups: ArrayLike | str | Blocks | None = None,
    strata: ArrayLike | str | None = None,
    labels: ArrayLike | str | None = None,
    random_seed: int | np.random.Generator | None = None,
    cores: int | None = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> BiasVariance:
    """Split the squared error of a function, single and bagged, into bias and variance.

    It simulates data sets, and runs ``bb.bag`` on each. Over those data sets, the mean squared
    error is the squared bias plus the variance. Bagging lowers the variance of an unstable,
    nonlinear fit, and does nothing for one that is linear in the data.

    Args:
        fn: Takes the resampled rows and returns a number, an array or a Series, as for ``bb.bag``.
        simulate: Takes a Generator and returns a data set.
        truth: What ``fn`` estimates: one number, or the shape of its output. Without it there is
            no bias, only variance.
        datasets: How many to simulate; at least 3.
        bags: How many for each data set; at least 2.
        space: Where every output must lie, from ``bb.spaces``. Errors stay Euclidean.
        vectorized: If true, ``fn(data, counts)`` gets all the data and a block of counts.
        scheme: ``"bootstrap"``, ``"subbag"`` or a scheme. By default each bag is half the units.
        groups: One label per row, or the name of a column. Whole groups become the units.
        strata: Given like ``groups``. Units are resampled within each stratum.
        labels: What units are called.
        random_seed: An int or a Generator. It decides both the data sets and their bags.
        cores: How many to use; by default, all.
        progressbar: Whether to show progress over data sets, in a terminal or a notebook.
        executor: A ``concurrent.futures.Executor`` or a Dask client, to fit the bags on.

    Returns:
        The squared bias, variance and squared error of the single fit, of one bag and of the
        bagged fit, and the correlation between bags.

    Raises:
        ValueError: If ``datasets`` or ``bags`` is too small, ``truth`` has the wrong shape, or
            ``bb.bag`` refuses an option.
        BagError: If ``fn`` fails on a bag.

    References:
        Giordano's lecture notes on bagging.

    Examples:
        Bagging smooths a hard threshold, which lowers its variance.

        >>> import bayesbag as bb
        >>> result = bb.bias_variance(
        ...     lambda y: float(y.mean() > 0),
        ...     lambda rng: rng.normal(size=20),
        ...     datasets=20,
        ...     bags=20,
        ...     random_seed=1,
        ...     cores=1,
        ... )
        >>> result.table["variance"].idxmin()
        'bagged'
    """
    validate.whole_number("datasets", datasets, least=_FEWEST_DATASETS)
    validate.whole_number("bags", bags, least=_FEWEST_BAGS)
    rng, single, bagged, within = np.random.default_rng(seed_of(random_seed)), [], [], []
    with Workers(progressbar=progressbar).progress() as progress:
        for own in progress.track(rng.spawn(datasets), description="Simulating"):
            result = bag(
                fn,
                simulate(own),
                space=space,
                vectorized=vectorized,
                bags=bags,
                scheme=scheme,
                groups=groups,
                strata=strata,
                labels=labels,
                random_seed=own,
                cores=cores,
                progressbar=False,
                executor=executor,
            )
            if truth is not None and np.shape(truth) not in ((), np.shape(result.standard)):
                raise ValueError(
                    f"truth must have the shape of fn's output, {np.shape(result.standard)}; "
                    f"got {np.shape(truth)}."
                )
            single.append(np.ravel(result.standard))
            bagged.append(np.ravel(result.value))
            within.append(result.outputs.var(0, ddof=1).mean())
    errors = np.array([single, bagged]) - (0 if truth is None else np.ravel(truth))

    @np.errstate(invalid="ignore")
    def figures(kept: Array) -> Array:
        variance = errors[:, kept].var(1, ddof=1).mean(1)
        # The mean of few data sets is itself noisy, which would count as bias.
        bias = (errors[:, kept].mean(1) ** 2).mean(1) - variance / kept.sum()
        apart = np.mean(within, where=kept)
        shared = max(variance[1] - apart / bags, 0)
        bias, variance = bias[[0, 1, 1]], np.array([variance[0], shared + apart, variance[1]])
        return np.concatenate([bias, variance, bias + variance, [shared / (shared + apart)]])

    values = np.array(
        [figures(np.arange(datasets) != left_out) for left_out in range(-1, datasets)]
    )
    value, error = values[0], jackknife(values)[1]
    columns: dict[str, Array] = {}
    for index, name in enumerate(("squared_bias", "variance", "squared_error")):
        if truth is not None or name == "variance":
            columns |= {
                name: value[3 * index : 3 * index + 3],
                f"{name}_mcse": error[3 * index : 3 * index + 3],
            }
    return BiasVariance(
        pd.DataFrame(columns, pd.Index(_FITS, name="fit")),
        float(value[-1]),
        float(error[-1]),
        bags,
        datasets,
    )
