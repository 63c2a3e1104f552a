"""The four verbs: sample, compare, select and bag."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesbag.api.call import Call
from bayesbag.api.trials_or_rows import read_models
from bayesbag.common import validate
from bayesbag.fitters.adapters import (
    MethodName,
    Model,
    SelectionMethod,
    SelectionSettings,
    Settings,
    Table,
    UnitsName,
    potential_names,
    selection_fitter,
)
from bayesbag.fitters.comparison_fitter import ComparisonFitter, log_model_prior
from bayesbag.fitters.conjugate.priors import GPrior, SelectionPrior
from bayesbag.fitters.function_fitter import Function, FunctionData, FunctionFitter
from bayesbag.fitters.protocol import STANDARD_DRAWS
from bayesbag.inputs.responses import FamilyName
from bayesbag.resampling.bags import BagsOption, Seed
from bayesbag.resampling.blocks import Blocks
from bayesbag.resampling.schemes import Scheme
from bayesbag.resampling.units import PerRow
from bayesbag.results import selection_words
from bayesbag.results.comparison import BaggedComparison, Candidate
from bayesbag.results.output import BaggedOutput
from bayesbag.results.posterior import BaggedPosterior
from bayesbag.results.selection import BaggedSelection
from bayesbag.running.workers import UsersExecutor
from bayesbag.spaces import Space

_LEAST_DRAWS_IN_ALL, _FEW_BAGS = 16_000, 250
"""Fewer given bags than this get more draws each, for a Monte Carlo error under 0.01 sd."""
_SELECTION_POWER = 0.95
"""Bags of n to this power, as Huggins and Miller advise for weighing models."""


@validate.keywords
def sample(
    model: "Model | None" = None,
    *,
    var_names: str | Sequence[str] | None = None,
    draws: int | None = None,
    method: MethodName = "auto",
    potentials: Mapping[str, str] | None = None,
    rows: str | None = None,
    units: UnitsName | None = None,
    bags: BagsOption = 1000,
    scheme: Scheme | str | None = None,
    groups: PerRow | Blocks | None = None,
    strata: PerRow | None = None,
    labels: PerRow | None = None,
    random_seed: Seed = None,
    cores: int | None = None,
    progressbar: bool = True,
    executor: "UsersExecutor | None" = None,
    checkpoint: validate.FilePath | None = None,
) -> BaggedPosterior:
    """Fit a model to many resamples of its data, and average the posteriors.

    A bag is a count for each unit, and its posterior is the prior times each unit's likelihood
    to the power of its count. The bagged posterior is the plain mean of those posteriors.

    By default it bootstraps all n units. For a hierarchical model it takes half, without
    replacement.

    Args:
        model: A PyMC model (by default the enclosing one), a Bambi model, or one from
            ``bb.conjugate``. It is not changed, and later changes to it do not reach the result.
        var_names: The variables to keep.
        draws: Draws kept per bag. By default 64, or 16 with NUTS; where few bags are given as
            counts, enough for 16,000 in all.
        method: The first method to try on each bag: ``"laplace"``, ``"nuts"`` or ``"pymc"``. A
            bag that fails its check moves on to the next. ``"auto"`` starts at the cheapest
            that suits the model.
        potentials: For each ``pm.Potential`` that touches the data, ``"prior"`` or
            ``"likelihood"``.
        rows: Whether observed variables of one length have ``"shared"`` or ``"separate"`` rows.
        units: ``"rows"``, or ``"trials"`` for each trial inside a binomial or multinomial row. By
            default trials are the units only where such rows are too few to resample.
        bags: How many; ``"all"`` for every bag with its probability; or the counts themselves,
            as an integer array of bags x units.
        scheme: ``"bootstrap"``, ``"subbag"``, or a scheme such as ``bb.Subbag(0.3)``.
        groups: One label per row, or the name of a column or ``pm.Data``. Whole groups become
            the units. ``bb.Blocks()`` makes runs of rows the units, as is the default for dated
            rows that move with their neighbours.
        strata: Given like ``groups``. Units are resampled within each stratum.
        labels: What units are called in results.
        random_seed: An int or a Generator. Bag b depends only on it and on b.
        cores: How many to use; by default, all.
        progressbar: Whether to show progress, in a terminal or a notebook.
        executor: A ``concurrent.futures.Executor`` or a Dask client, to fit the bags on.
        checkpoint: A file that keeps finished bags. The same call goes on where it stopped.

    Returns:
        The bagged posterior, beside the standard one.

    Raises:
        ValueError: If an option is invalid, the model has no independent rows to resample, or
            every parameter rests on too few units.
        TypeError: If ``model`` is of no kind above.
        BagError: If a bag cannot be fitted. No bag is ever dropped.

    References:
        Huggins and Miller, "Reproducible parameter inference using bagged posteriors".

    Examples:
        >>> import bayesbag as bb
        >>> model = bb.conjugate.GammaPoisson([0, 0, 1, 0, 14, 2, 0, 9])
        >>> bool(bb.sample(model, random_seed=1).summary().loc["rate", "sd_ratio"] > 2)
        True
    """
    call, all_draws = Call(locals()), draws is not None
    if draws is None and np.ndim(bags) == 2 and 0 < (given := np.shape(bags)[0]) < _FEW_BAGS:
        draws = min(4 * -(-_LEAST_DRAWS_IN_ALL // (4 * given)), STANDARD_DRAWS)
    names = None if var_names is None else validate.as_list(var_names)
    settings = Settings(names, draws, method, dict(potentials or {}), rows)
    with call.reading():
        reading = read_models({"": model}, {"": settings}, units, call)
    fitter = reading.fitters[""]
    run, notes, cautions = call.run(fitter, "bootstrap", 1, [fitter], units == "rows")
    return BaggedPosterior(
        run=run,
        notes=(*reading.notes, *notes, *fitter.notes_on(run.standard)),
        cautions=cautions,
        variables=fitter.variables,
        data=fitter.data,
        settings=reading.settings[""],
        description=fitter.description,
        all_draws=all_draws,
    )


@validate.keywords
def compare(
    models: Mapping[Any, Model],
    *,
    model_prior: Mapping[str, float] | Sequence[float] | None = None,
    potentials: Mapping[str, str] | None = None,
    rows: str | None = None,
    units: UnitsName | None = None,
    bags: BagsOption = 1000,
    scheme: Scheme | str | None = None,
    groups: PerRow | Blocks | None = None,
    strata: PerRow | None = None,
    labels: PerRow | None = None,
    random_seed: Seed = None,
    cores: int | None = None,
    progressbar: bool = True,
    executor: "UsersExecutor | None" = None,
    checkpoint: validate.FilePath | None = None,
) -> BaggedComparison:
    """Weigh models of the same observations in each bag, and average the weights.

    In each bag, a model's weight is its prior probability times its marginal likelihood, over the
    sum of those for all the models.

    By default it bootstraps round(n ** 0.95) units, or takes half if any model is hierarchical.

    Args:
        models: PyMC, Bambi and conjugate models with proper priors, by name.
        model_prior: Prior weights, by name or in order; equal by default.
        potentials: As for ``sample``; each entry applies to the models that have it.
        rows: As for ``sample``.
        units: As for ``sample``.
        bags: How many; ``"all"`` for every bag with its probability; or the counts themselves,
            as an integer array of bags x units.
        scheme: ``"bootstrap"``, ``"subbag"``, or a scheme such as ``bb.Subbag(0.3)``.
        groups: One label per row, or the name of a column or ``pm.Data``. Whole groups become
            the units. ``bb.Blocks()`` makes runs of rows the units, as is the default for dated
            rows that move with their neighbours.
        strata: Given like ``groups``. Units are resampled within each stratum.
        labels: What units are called in results.
        random_seed: An int or a Generator. Bag b depends only on it and on b.
        cores: How many to use; by default, all.
        progressbar: Whether to show progress, in a terminal or a notebook.
        executor: A ``concurrent.futures.Executor`` or a Dask client, to fit the bags on.
        checkpoint: A file that keeps finished bags. The same call goes on where it stopped.

    Returns:
        The bagged weights beside the standard ones, with each model's own bagged posterior.

    Raises:
        ValueError: If an option is invalid, the models are not of the same observations, or one
            has no evidence, as with an improper prior.
        BagError: If a bag cannot be fitted. No bag is ever dropped.

    References:
        Huggins and Miller, "Reproducible model selection using bagged posteriors".

    Examples:
        >>> import bayesbag as bb
        >>> y = [0.3, -1.2, 0.8, 2.1, -0.4, 1.0]
        >>> models = {f"sd {s}": bb.conjugate.NormalMean(y, sigma=s, prior_sd=3) for s in (1, 9)}
        >>> bb.compare(models, random_seed=1).summary()["weight"].idxmax()
        'sd 1'
    """
    call = Call(locals())
    if not isinstance(models, Mapping) or len(set(map(str, models))) < max(len(models), 2):
        raise ValueError(
            f"compare needs a dict of 2 or more models with different names; got {models!r}."
        )
    log_prior, potentials = log_model_prior(list(models), model_prior), potentials or {}
    for name in potentials:
        validate.one_of(
            "Potential",
            name,
            [each for model in models.values() for each in potential_names(model)],
        )
    named, settings = dict(zip(map(str, models), models.values(), strict=True)), {}
    for name, model in named.items():
        own = {each: potentials[each] for each in potential_names(model) if each in potentials}
        settings[name] = Settings(potentials=own, rows=rows, evidence=True)
    with call.reading():
        fitters, settings, chosen = read_models(named, settings, units, call)
    fitter = ComparisonFitter(fitters, log_prior)
    run, notes, cautions = call.run(
        fitter, "bootstrap", _SELECTION_POWER, fitter.fitters, units == "rows"
    )
    notes = (*chosen, *notes)
    candidates, remarks = {}, list(notes)
    for (name, each), standard in zip(fitters.items(), run.standard.models, strict=True):
        its_notes = each.notes_on(standard)
        remarks += [f"In {name!r}: {note}" for note in its_notes]
        candidates[name] = Candidate(
            each.variables,
            each.data,
            settings[name],
            (*notes, *its_notes),
            each.fingerprint(),
            description=each.description,
        )
    return BaggedComparison(
        run=run, notes=tuple(remarks), cautions=cautions, models=candidates, log_prior=log_prior
    )


@validate.keywords
def select(
    formula: str,
    data: Table,
    *,
    family: FamilyName | None = None,
    prior: SelectionPrior | None = None,
    model_prior: str | float | None = None,
    method: SelectionMethod = "auto",
    max_size: int | None = None,
    always: str | Sequence[str] = (),
    missing: str = "raise",
    bags: BagsOption = 1000,
    scheme: Scheme | str | None = None,
    groups: PerRow | Blocks | None = None,
    strata: PerRow | None = None,
    labels: PerRow | None = None,
    random_seed: Seed = None,
    cores: int | None = None,
    progressbar: bool = True,
    executor: "UsersExecutor | None" = None,
    checkpoint: validate.FilePath | None = None,
) -> BaggedSelection:
    """Weigh the subsets of a regression's terms in each bag, and average the weights.

    A factor is one term, and an interaction enters only with its parts. By default it
    bootstraps round(n ** 0.95) units, or takes half if the rows are few beside the columns.

    Args:
        formula: Such as ``"y ~ ."`` or ``"log(y) ~ a * b + C(site)"``. ``.`` leaves out the
            columns that ``groups``, ``strata`` and ``labels`` name. It may have an ``offset()``,
            and a binomial response is written ``p(successes, trials)``.
        data: A pandas, Polars or Arrow table, or a dict of columns.
        family: ``"gaussian"``, ``"bernoulli"``, ``"binomial"``, ``"poisson"`` or
            ``"negativebinomial"``. By default Bernoulli for a response with two values, binomial
            for one with trials, and otherwise Gaussian.
        prior: ``bb.conjugate.GPrior()``, the default. A Gaussian response may also take
            ``bb.conjugate.ZellnerSiow()`` or ``bb.conjugate.NormalInverseGamma()``.
        model_prior: ``"uniform"``, ``"beta-binomial"``, or each term's prior probability. By
            default uniform; or beta-binomial, for over 2^24 models and under 1.5 rows a column.
        method: ``"enumerate"`` weighs every model, and ``"search"`` runs Markov chains over them.
            ``"auto"`` searches where that is cheaper.
        max_size: The most terms in a model, ``always`` included and the intercept not.
        always: Terms that every model has.
        missing: ``"raise"``, or ``"drop"`` to leave out rows with a missing value.
        bags: How many; ``"all"`` for every bag with its probability; or the counts themselves,
            as an integer array of bags x units.
        scheme: ``"bootstrap"``, ``"subbag"``, or a scheme such as ``bb.Subbag(0.3)``.
        groups: One label per row, or the name of a column. Whole groups become
            the units. ``bb.Blocks()`` makes runs of rows the units, as is the default for dated
            rows that move with their neighbours.
        strata: Given like ``groups``. Units are resampled within each stratum.
        labels: What units are called in results.
        random_seed: An int or a Generator. Bag b depends only on it and on b.
        cores: How many to use; by default, all.
        progressbar: Whether to show progress, in a terminal or a notebook.
        executor: A ``concurrent.futures.Executor`` or a Dask client, to fit the bags on.
        checkpoint: A file that keeps finished bags. The same call goes on where it stopped.

    Returns:
        Each model's weight and each term's inclusion probability, bagged and standard.

    Raises:
        ValueError: If an option or the formula is invalid, a value is missing, or the columns are
            more than 1,000.
        BagError: If a bag cannot be fitted, or its chains disagree. No bag is ever dropped.

    References:
        Huggins and Miller, "Reproducible model selection using bagged posteriors".

    Examples:
        >>> import bayesbag as bb, numpy as np, pandas as pd
        >>> data = pd.DataFrame(np.random.default_rng(0).normal(size=(99, 3)), columns=[*"aby"])
        >>> data["y"] += data["a"]
        >>> bb.select("y ~ .", data, random_seed=1).summary().index[0]
        'a'
    """
    call = Call(locals())
    if isinstance(bags, str) and bags == "all":
        validate.one_of("method for bags='all':", method, ["auto", "enumerate"])
        method = "enumerate"
    from bayesbag.inputs.r_ambiguities import refuse_r_ambiguities

    refuse_r_ambiguities(formula)
    settings = SelectionSettings(
        formula=formula,
        reserved=[name for name in (groups, strata, labels) if isinstance(name, str)],
        prior=GPrior() if prior is None else prior,
        model_prior=model_prior,
        max_size=max_size,
        always=validate.as_list(always),
        family=family,
        method=method,
    )
    fitter, settings = selection_fitter(data, missing, settings)
    design = fitter.candidates.design
    run, notes, cautions = call.run(fitter, "bootstrap", _SELECTION_POWER)
    return BaggedSelection(
        run=run,
        notes=(*selection_words.notes(design, settings.model_prior, model_prior), *notes),
        cautions=cautions,
        table=design.used,
        settings=settings,
        terms=[term.name for term in fitter.candidates.terms],
    )


@validate.keywords
def bag(
    fn: Function,
    data: FunctionData,
    *,
    space: Space | None = None,
    vectorized: bool = False,
    bags: BagsOption = 1000,
    scheme: Scheme | str | None = None,
    groups: PerRow | Blocks | None = None,
    strata: PerRow | None = None,
    labels: PerRow | None = None,
    random_seed: Seed = None,
    cores: int | None = None,
    progressbar: bool = True,
    executor: "UsersExecutor | None" = None,
    checkpoint: validate.FilePath | None = None,
) -> BaggedOutput:
    """Average any function of the data over bags. By default each bag is half the units.

    If every output lies in a bounded ``space``, the average is stable whatever the function does:
    ``.stability()`` of the result gives the bound.

    Args:
        fn: Takes the resampled rows, with their labels, and returns a number, an array or a
            Series. A tuple of data goes to one parameter, or is spread over several. If ``fn``
            has a parameter ``seed``, ``random_seed`` or ``random_state``, that gets an int for
            each bag; ``rng`` gets a Generator. If it has ``sample_weight``, each row comes once,
            with its count there.
        data: An array, a DataFrame, or a tuple of them with the same rows.
        space: Where every output lies, from ``bb.spaces``. Without it there is no guarantee.
        vectorized: If true, ``fn(data, counts)`` gets all the data and a block of counts
            (bags x rows), and returns an output for each bag. It then gets a seed for each too.
        bags: How many; ``"all"`` for every bag with its probability; or the counts themselves,
            as an integer array of bags x units.
        scheme: ``"bootstrap"``, ``"subbag"``, or a scheme such as ``bb.Subbag(0.3)``.
        groups: One label per row, or the name of a column. Whole groups become
            the units. ``bb.Blocks()`` makes runs of rows the units, as is the default for dated
            rows that move with their neighbours.
        strata: Given like ``groups``. Units are resampled within each stratum.
        labels: What units are called in results.
        random_seed: An int or a Generator. Bag b depends only on it and on b.
        cores: How many to use; by default, all.
        progressbar: Whether to show progress, in a terminal or a notebook.
        executor: A ``concurrent.futures.Executor`` or a Dask client, to fit the bags on.
        checkpoint: A file that keeps finished bags. The same call goes on where it stopped.

    Returns:
        The average of the outputs, beside the output on all the data.

    Raises:
        ValueError: If an option is invalid, or the parts of ``data`` differ in length.
        TypeError: If ``fn`` cannot be called, or ``space`` is not a space.
        BagError: If a bag cannot be fitted. No bag is ever dropped.

    References:
        Soloff, Barber and Willett, "Stability via resampling: statistical problems beyond the
        real line".

    Examples:
        >>> import bayesbag as bb, numpy as np
        >>> round(bb.bag(np.max, [1, 2, 3, 4], bags="all", cores=1).value, 3)
        3.333
    """
    call = Call(locals())
    run, notes, _ = call.run(FunctionFitter(fn, data, space, vectorized), "subbag")
    return BaggedOutput(run=run, notes=notes, space=space, vectorized=vectorized)
