"""Give each of a model's rows its own group, stratum and label, whatever its file did to them."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from bayesbag.common import validate

if TYPE_CHECKING:
    import pandas as pd


def row_options(
    given: Mapping[str, Any],
    table: "pd.DataFrame",
    models: object,
    build: Callable[["pd.DataFrame"], object],
    potentials: Mapping[str, Any] | None,
    rows: str | None,
) -> dict[str, Any]:
    """``models`` are what ``build`` made of the table."""
    import pandas as pd

    from bayesbag.fitters.adapters import Settings, fitter_of, potential_names
    from bayesbag.inputs.model_files import rows_held
    from bayesbag.inputs.row_hints import Described

    named = {
        key: given[key] for key in ("groups", "strata", "labels") if isinstance(given[key], str)
    }
    for option, name in named.items():
        validate.one_of(f"{option} column", name, table.columns)

    def fitter(built: Any) -> Any:
        # The models of a comparison all have the same rows.
        model: Any = next(iter(built.values()), None) if isinstance(built, Mapping) else built
        roles = {
            key: role for key, role in (potentials or {}).items() if key in potential_names(model)
        }
        return fitter_of(model, Settings(potentials=roles, rows=rows))

    first = fitter(models)
    places = rows_held(
        table, first.row_values, first.rows.labels, lambda other: fitter(build(other)).row_values
    )
    if places is None:
        for option, name in named.items():
            if name not in first.rows.columns:
                raise ValueError(
                    f"--{option} {name} cannot be matched to the model's rows, since the model "
                    "file sorts, filters or reshapes its table. Do that to the data file instead, "
                    f"or give the model that column, as in pm.Data({name!r}, ...)."
                )
        return {}
    held = table.iloc[places]
    # These are in the model's order, and the model knows nothing of the file's index.
    options: dict[str, Any] = {option: pd.Index(held[name]) for option, name in named.items()}
    numbered = held.index.equals(held.reset_index(drop=True).index)
    labels = options.get("labels", None if numbered or "groups" in named else held.index)
    return options | {"labels": Described(labels, held)}
