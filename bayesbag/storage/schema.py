"""The saved format: what each thing is called in a file, whatever the code calls it.

Every string here is part of the format, and the names of classes and attributes are not. To
rename an attribute, give its old name as a keyword below. Any other change needs a step in
``migrations``.

Four more things are part of it. A result's ``stabilities``, ``scores`` and ``replicates`` are
under keys that the result makes. Its fingerprints, and the digests and probes of its identity, must
come out the same for the same model. A variable's ``family`` names a member of
``bb.conjugate.families``. And ``closed_forms`` names the constants of each conjugate model.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bayesbag import spaces
from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.fitters.adapters import SelectionSettings, Settings
from bayesbag.fitters.comparison_fitter import ComparisonFits
from bayesbag.fitters.conjugate.closed_forms import ClosedForm
from bayesbag.fitters.conjugate.conjugate_fitter import ClosedFormFits
from bayesbag.fitters.conjugate.priors import GPrior, NormalInverseGamma, ZellnerSiow
from bayesbag.fitters.fits import Evidence, Fits, PosteriorFits
from bayesbag.fitters.function_fitter import FunctionFits, FunctionStandard
from bayesbag.fitters.protocol import DataGroups, ModelData, Variable
from bayesbag.fitters.pymc.compiled.funnel import Funnel
from bayesbag.fitters.pymc.methods.each_setting import EachSetting
from bayesbag.fitters.pymc.methods.gaussians import Gaussians
from bayesbag.fitters.pymc.methods.known_modes import KnownModes
from bayesbag.fitters.pymc.methods.laplace import Laplace
from bayesbag.fitters.pymc.methods.long_chains import LongChains
from bayesbag.fitters.pymc.methods.method import Guide
from bayesbag.fitters.pymc.methods.nested_laplace import NestedLaplace
from bayesbag.fitters.pymc.methods.short_chain import ShortChain
from bayesbag.fitters.pymc.methods.step_chains import StepChains
from bayesbag.fitters.pymc.methods.tuning import Tuning
from bayesbag.fitters.pymc.plan import Plan
from bayesbag.fitters.pymc.sampled_fits import SampledFits, SampledStandard
from bayesbag.fitters.subsets.subsets_fits import (
    Averages,
    Coefficients,
    SearchedFits,
    SearchedStandard,
    SubsetsFits,
    SubsetsStandard,
)
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.schemes import BernoulliSubbag, Bootstrap, PoissonBootstrap, Scheme, Subbag
from bayesbag.resampling.units import Units
from bayesbag.results.comparison import BaggedComparison, Candidate
from bayesbag.results.output import BaggedOutput
from bayesbag.results.posterior import BaggedPosterior
from bayesbag.results.score import Score
from bayesbag.results.selection import BaggedSelection
from bayesbag.results.stability import Stability
from bayesbag.results.support import Support
from bayesbag.running.model_check import SavedIdentity
from bayesbag.running.run import Run
from bayesbag.storage.field_types import check_field_types
from bayesbag.storage.netcdf import Record
from bayesbag.theory.guarantees import Guarantee

Entries = dict[str, Array]
"""Fits as they are saved, in a result or a checkpoint. Each array's first axis runs over bags."""


class _Layout:
    """A class as a record of the fields in ``saved``. ``renamed`` maps a field to its attribute."""

    def __init__(self, cls: type, saved: str, **renamed: str) -> None:
        self.cls, self.attributes = cls, {name: renamed.get(name, name) for name in saved.split()}

    def fields(self, value: object) -> dict[str, Any]:
        return {name: document_of(getattr(value, own)) for name, own in self.attributes.items()}

    def built(self, fields: Mapping[str, Any]) -> Any:
        if missing := self.attributes.keys() - fields:
            raise ValueError(f"{self.cls.__name__} lacks {validate.listed(sorted(missing))}")
        values = {
            own: _READERS.get((self.cls, name), object_of)(fields[name])
            for name, own in self.attributes.items()
        }
        check_field_types(self.cls, values)
        return self.cls(**values)


_RESULT = "run notes cautions stabilities"
_MODEL_RESULT = f"{_RESULT} scores replicates"
_RECORDS = {
    "BaggedPosterior": _Layout(
        BaggedPosterior,
        f"{_MODEL_RESULT} variables data settings derived supports description all_draws "
        "closed_form",
    ),
    "BaggedComparison": _Layout(BaggedComparison, f"{_MODEL_RESULT} models log_prior"),
    "BaggedSelection": _Layout(BaggedSelection, f"{_MODEL_RESULT} table settings terms"),
    "BaggedOutput": _Layout(BaggedOutput, f"{_RESULT} space vectorized"),
    "Stability": _Layout(
        Stability,
        "quantity metric bags noun method table standard_mean_square standard_mcse "
        "bagged_mean_square bagged_mcse certificate certificate_mcse guarantee winners near_tie "
        "at_least",
    ),
    "Score": _Layout(Score, "table mcse noun left_out bags models notes response"),
    "Support": _Layout(Support, "ratio freedom local units"),
    "Guarantee": _Layout(Guarantee, "space scheme strata bags conditions"),
    "Run": _Layout(Run, "bags fits standard fingerprint versions identity"),
    "Identity": _Layout(SavedIdentity, "sure doubtful probes"),
    "Bags": _Layout(Bags, "units scheme seed size stored exact_probability"),
    "Units": _Layout(
        Units,
        "labels noun unit_of_row stratum_of_unit trials row_of_kind rows_of_trials",
    ),
    "Variable": _Layout(Variable, "name coords free discrete bounds family"),
    "Settings": _Layout(Settings, "var_names draws method potentials rows evidence units"),
    "ClosedForm": _Layout(ClosedForm, "family constants"),
    "GPrior": _Layout(GPrior, "g"),
    "NormalInverseGamma": _Layout(NormalInverseGamma, "precision shape scale"),
    "ZellnerSiow": _Layout(ZellnerSiow, ""),
    "Bootstrap": _Layout(Bootstrap, "size"),
    "Subbag": _Layout(Subbag, "size"),
    "PoissonBootstrap": _Layout(PoissonBootstrap, "rate"),
    "BernoulliSubbag": _Layout(BernoulliSubbag, "p"),
    "Ball": _Layout(spaces.Ball, "radius dim q"),
    "BoundedFunctions": _Layout(spaces.BoundedFunctions, "low high"),
    "Interval": _Layout(spaces.Interval, "low high"),
    "LipschitzDensities": _Layout(spaces.LipschitzDensities, "lipschitz low high"),
    "Mahalanobis": _Layout(spaces.Mahalanobis, "matrix radius"),
    "Simplex": _Layout(spaces.Simplex, "size metric"),
    "SobolevBall": _Layout(spaces.SobolevBall, "radius order"),
}
_KINDS = {layout.cls: kind for kind, layout in _RECORDS.items()}

# These are saved as plain dicts, and known by where they stand.
_CANDIDATE = _Layout(
    Candidate, "variables data settings notes fingerprint supports description closed_form"
)
_SELECTION = _Layout(
    SelectionSettings, "formula reserved prior model_prior max_size always family method"
)
_DICTS = {layout.cls: layout for layout in (_CANDIDATE, _SELECTION)}

_FIRST_METHODS = {
    "laplace": Laplace(),
    "flat": Laplace(flat=True),
    "nested": NestedLaplace(),
    "modes": KnownModes(),
    "settings": EachSetting(),
    "nuts": ShortChain(),
    "curved": ShortChain(curved=True),
    "long": LongChains(),
    "pymc": StepChains(),
}
_FUNNEL = ("scale", "moved", "knots", "centre", "table")
# Each kind of a selection's fits, and its own entries: as the file calls them, and as it does.
_SUBSETS: dict[type[Averages], dict[str, str]] = {
    SubsetsFits: {"total/weights": "weight_totals"},
    SubsetsStandard: {"weights": "weights", "log_evidence": "log_evidence"},
    SearchedFits: {"gap": "gap", "sweeps": "sweeps"},
    SearchedStandard: {
        "inclusion_mcse": "inclusion_mcse",
        "chain_means": "chain_means",
        "log_listed": "log_listed",
        "listed_share": "listed_share",
        "sweeps": "sweeps",
        "thin": "thin",
        "jumps": "jumps",
    },
}


def document_of(value: Any) -> Any:
    """A result, or any part of one, in the format's terms."""
    if type(value) in _KINDS:
        kind = _KINDS[type(value)]
        return Record(kind, _RECORDS[kind].fields(value))
    if type(value) in _DICTS:
        return _DICTS[type(value)].fields(value)
    if isinstance(value, Fits):
        return entries_of(value)
    if isinstance(value, spaces.Space | Scheme):
        raise TypeError(
            f"Only bayesbag's own spaces and schemes can be saved; got {type(value).__name__}."
        )
    return inside(document_of, value)


def object_of(document: Any) -> Any:
    """The reverse. Only the classes named here can come out of a file."""
    if isinstance(document, Record):
        validate.one_of("class", document.kind, _RECORDS)
        return _RECORDS[document.kind].built(document.fields)
    return inside(object_of, document)


def inside(convert: Callable[[Any], Any], value: Any) -> Any:
    """Convert the items of a dict, a list or a tuple. Anything else stays as it is."""
    if isinstance(value, Mapping):
        return {key: convert(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(convert, value))
    return value


def entries_of(fits: Fits) -> Entries:
    match fits:
        case FunctionStandard():
            own = {"slow": fits.slow, "labels": fits.labels, "blocks": fits.blocks}
            given = {name: value for name, value in own.items() if value is not None}
            return {"outputs": fits.outputs} | _one_bag(given)
        case FunctionFits():
            return {"outputs": fits.outputs}
        case Averages():
            return _subsets(fits)
        case ComparisonFits():
            each = [_prefixed(f"{k}/", entries_of(own)) for k, own in enumerate(fits.models)]
            return {name: values for entries in each for name, values in entries.items()}
        case ClosedFormFits():
            sums = {"sums": fits.sums, "bag": fits.stream_ids}
            return _posterior(fits) | _prefixed("exact/", fits.marginals) | sums
        case SampledFits():
            kept = {} if fits.positions is None else {"positions": fits.positions}
            checks = _prefixed("check/", fits.checks) | {"method": fits.method}
            return _posterior(fits) | checks | kept
        case SampledStandard():
            return (
                _posterior(fits)
                | _prefixed("check/", fits.checks)
                | _prefixed("plan/", _one_bag(_plan_entries(fits.plan)))
                | _prefixed("local/", _one_bag(fits.local))
                | {"prior_mass": np.column_stack([fits.prior_mass.log, fits.prior_mass.mcse])}
                | _one_bag({"notes": np.array(fits.notes, str)})
            )
    raise TypeError(f"{type(fits).__name__} has no saved form.")


def fits_of(entries: Entries) -> Fits:
    """The reverse. Each kind of fits has an entry that no other has."""
    if "slow" in entries:
        labels, blocks = (entries[n][0] if n in entries else None for n in ("labels", "blocks"))
        slow = bool(entries["slow"][0])
        return FunctionStandard(outputs=entries["outputs"], slow=slow, labels=labels, blocks=blocks)
    if "outputs" in entries:
        return FunctionFits(outputs=entries["outputs"])
    if "inclusion" in entries:
        return _subsets_of(entries)
    if "0/log_evidence" in entries:
        count = len({name.partition("/")[0] for name in entries})
        models = (_posterior_of(_under(f"{k}/", entries)) for k in range(count))
        return ComparisonFits(models=tuple(models))
    return _posterior_of(entries)


def _subsets(fits: Averages) -> Entries:
    coefficients = {"mean": fits.coefficients.mean, "variance": fits.coefficients.variance}
    entries = {"inclusion": fits.inclusion, "drawn": fits.drawn, "modes": fits.modes}
    entries |= {name: getattr(fits, own) for name, own in _SUBSETS[type(fits)].items()}
    return {name: values for name, values in entries.items() if values is not None} | coefficients


def _subsets_of(entries: Entries) -> Fits:
    kind = next(kind for kind, names in _SUBSETS.items() if names.keys() <= entries.keys())
    return kind(
        inclusion=entries["inclusion"],
        coefficients=Coefficients(mean=entries["mean"], variance=entries["variance"]),
        drawn=entries.get("drawn"),
        modes=entries.get("modes"),
        **{own: entries[name] for name, own in _SUBSETS[kind].items()},
    )


def _posterior(fits: PosteriorFits) -> Entries:
    entries = _prefixed("draws/", fits.draws)
    if fits.evidence is not None:
        entries |= {"log_evidence": fits.evidence.log, "log_evidence_mcse": fits.evidence.mcse}
    return entries


def _posterior_of(entries: Entries) -> PosteriorFits:
    shared: dict[str, Any] = {"draws": _under("draws/", entries)}
    if "log_evidence" in entries:
        shared["evidence"] = Evidence(
            log=entries["log_evidence"], mcse=entries["log_evidence_mcse"]
        )
    if "sums" in entries:
        marginals, sums = _under("exact/", entries), entries["sums"]
        return ClosedFormFits(**shared, marginals=marginals, sums=sums, stream_ids=entries["bag"])
    if "method" in entries:
        shared |= {"method": entries["method"], "positions": entries.get("positions")}
        return SampledFits(**shared, checks=_under("check/", entries))
    return SampledStandard(
        **shared,
        checks=_under("check/", entries),
        plan=_plan_of({name: values[0] for name, values in _under("plan/", entries).items()}),
        notes=tuple(entries["notes"][0].tolist()),
        local={name: values[0, ...] for name, values in _under("local/", entries).items()},
        prior_mass=Evidence(log=entries["prior_mass"][:, 0], mcse=entries["prior_mass"][:, 1]),
    )


def _plan_entries(plan: Plan) -> dict[str, object]:
    guide, tuning = plan.guide, plan.guide.tuning
    return {
        "method": next(name for name, method in _FIRST_METHODS.items() if method == plan.first),
        "pool": guide.pool,
        "noncentred": plan.noncentred,
        "rough": guide.rough,
        "scale": tuning.scale,
        "width": tuning.width,
        "step_size": tuning.step_size,
        "warmup": tuning.warmup,
        "thin": tuning.thin,
        "modes": guide.modes.mean,
        "widths": guide.modes.scale,
    } | {
        f"funnel{k}/{name}": getattr(funnel, name)
        for k, funnel in enumerate(guide.funnels)
        for name in _FUNNEL
    }


def _plan_of(one: Entries) -> Plan:
    tuning = Tuning(
        scale=one["scale"],
        width=one["width"],
        step_size=float(one["step_size"]),
        warmup=int(one["warmup"]),
        thin=int(one["thin"]),
    )
    funnels = tuple(
        Funnel(*(np.asarray(one[f"funnel{k}/{name}"]) for name in _FUNNEL))
        for k in range(sum(name.endswith("/knots") for name in one))
    )
    modes = Gaussians(one["modes"], one["widths"])
    guide = Guide(one["pool"], tuning, modes, bool(one["rough"]), funnels)
    return Plan(_FIRST_METHODS[str(one["method"])], guide, one["noncentred"])


def _one_bag(values: Mapping[str, object]) -> Entries:
    return {name: np.asarray(value)[None] for name, value in values.items()}


def _prefixed(prefix: str, entries: Mapping[str, Array]) -> Entries:
    return {prefix + name: values for name, values in entries.items()}


def _under(prefix: str, entries: Entries) -> Entries:
    return {
        name[len(prefix) :]: value for name, value in entries.items() if name.startswith(prefix)
    }


def _data_of(groups: Mapping[str, Mapping[str, Any]]) -> DataGroups:
    return {
        group: {name: ModelData(*pair) for name, pair in arrays.items()}
        for group, arrays in groups.items()
    }


# The fields whose saved form does not say what they are.
_READERS: dict[tuple[type, str], Callable[[Any], Any]] = {
    (Run, "fits"): fits_of,
    (Run, "standard"): fits_of,
    (BaggedPosterior, "data"): _data_of,
    (Candidate, "data"): _data_of,
    (BaggedComparison, "models"): lambda models: inside(_CANDIDATE.built, models),
    (BaggedSelection, "settings"): _SELECTION.built,
}
