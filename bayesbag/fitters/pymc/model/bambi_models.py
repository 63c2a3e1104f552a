"""Read a Bambi model as its PyMC model, and show the variables that ``model.fit()`` shows."""

import copy
from collections.abc import Mapping, Sequence

import bambi
import pytensor.tensor as pt
from bambi.utils import get_aliased_name
from formulae import model_description

from bayesbag.fitters.pymc.model.bambi_rows import BambiReader
from bayesbag.fitters.pymc.model.graph import ModelGraph
from bayesbag.inputs.tables import complete_rows, rows_of


def bambi_graph(
    model: bambi.Model,
    var_names: Sequence[str] | None,
    potentials: Mapping[str, str] | None,
    rows: str | None,
    evidence: bool,
    trials: bool,
) -> ModelGraph:
    """Priors and centring stay as Bambi set them from all the data."""
    if not model.built:
        model = copy.copy(model)
        model.build()
    pymc_model = model.backend.model
    effects = {symbol.name for symbol in pymc_model.deterministics}
    shown = {
        symbol.name: symbol
        for symbol in (*pymc_model.free_RVs, *pymc_model.deterministics)
        if symbol.name in (var_names or ())
        or not (
            # The standard scores of group effects. A column may have such a name too.
            (symbol.name.endswith("_offset") and symbol.name.removesuffix("_offset") in effects)
            or "__obs__" in pymc_model.named_vars_to_dims.get(symbol.name, ())
        )
    }
    for part in model.backend.distributional_components.values():
        # Bambi samples the intercept of centred predictors, and reports that of the raw ones.
        if (columns := part.design_matrix_without_intercept) is not None:
            name = get_aliased_name(part.component.intercept_term)
            terms = (shown[get_aliased_name(term)] for term in part.component.common_terms.values())
            slopes = pt.concatenate([term.reshape((-1, *shown[name].shape)) for term in terms])
            shown[name] = shown[name] - pt.dot(columns.mean(0), slopes)
    used = set().union(
        *(model_description(text).var_names for text in model.formula.get_all_formulas())
    )
    # With dropna=True, Bambi has left the incomplete rows out.
    table = model.data[[name for name in model.data if name in used]]
    kept = complete_rows(table, "drop")
    table_rows = rows_of(model.data, kept, model.data.copy())
    reader = BambiReader(model, table[kept].copy())
    graph = ModelGraph(pymc_model, var_names, potentials, rows, evidence, trials, shown, table_rows)
    graph.generative.reader = reader
    graph.generative.fitted_scale = reader.response.compute_scale(None)
    parts = model.backend.distributional_components
    links = ", ".join(f"{model.family.link[name].name} for {name}" for name in parts)
    graph.description = {
        "formula": "; ".join(model.formula.get_all_formulas()),
        "family": f"{model.family.name} (link: {links})",
    } | graph.description
    return graph
