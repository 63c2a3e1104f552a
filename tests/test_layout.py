"""Imports point one way, names are not reused, and the tests mirror the package."""

import ast
from collections import Counter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# Within each folder named here, a module may import only from those before it.
ORDER = {
    "bayesbag": "common resampling theory spaces density inputs fitters conjugate running "
    "influence results storage plots report api cli __main__",
    "bayesbag.fitters": "fits predictive linear_rows protocol function_data function_identity "
    "function_fitter conjugate subsets pymc comparison_fitter adapters",
    "bayesbag.fitters.pymc": "model compiled methods plan sampled_fits quadrature hierarchy "
    "prior_mass likelihood_kinds locality local_integral summing chain_starts planning ladder "
    "summed_fits reweighting model_identity pymc_fitter",
}
# A result's own .save() and .report() call on the layers that write it.
ALLOWED = {("bayesbag.results.result", "bayesbag.storage.saving")}
ALLOWED |= {("bayesbag.results.result", "bayesbag.report.page")}


def modules(root=ROOT):
    """Each module's name and path. A package's own file counts as a member of it."""
    paths = sorted((root / "bayesbag").rglob("*.py"))
    return {".".join(path.relative_to(root).with_suffix("").parts): path for path in paths}


def imported(module, source):
    """The full name of all that a module imports, by any statement or call, at any depth."""
    package, names = module.rpartition(".")[0], set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            names |= {f"{origin}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
            ("import_module", "__import__", "lazy_loader.load")
        ):
            texts = (part for part in ast.walk(node) if isinstance(part, ast.Constant))
            names |= {resolve_name(str(next(texts, ast.Constant("?")).value), package)}
    return names


def points_down(module, name):
    if name == "bayesbag":
        # Its attributes reach every layer.
        return not module.startswith(("bayesbag.cli", "bayesbag.__"))
    for folder, order in ORDER.items():
        if module.startswith(f"{folder}.") and name.startswith(f"{folder}."):
            user, used = (each[len(folder) + 1 :].split(".")[0] for each in (module, name))
            # Anything else under the package's own name is public, and so may come from anywhere.
            place = [*order.split(), used].index
            if user != "__init__" and place(used) > order.split().index(user):
                return True
    return False


def wrong_imports(module, source):
    return {
        name
        for name in imported(module, source)
        if points_down(module, name) and (module, name.rpartition(".")[0]) not in ALLOWED
    }


def test_a_module_imports_only_from_the_layers_before_it():
    wrong = {name: wrong_imports(name, path.read_text()) for name, path in modules().items()}
    assert {name: found for name, found in wrong.items() if found} == {}


@pytest.mark.parametrize(
    "source",
    [
        "from bayesbag.results.posterior import BaggedPosterior",
        "from bayesbag.results import *",
        "from bayesbag import theory, results",
        "from bayesbag import (\n    theory,\n    results as later,\n)",
        "from bayesbag import sample",
        "import bayesbag.results.posterior",
        "import os, bayesbag.results as later",
        "import bayesbag as bb",
        "from ....results import posterior",
        "from .... import results",
        "from ..methods import laplace",
        "from ...adapters import Settings",
        "def later():\n    from bayesbag.results import posterior",
        "if TYPE_CHECKING:\n    from bayesbag.results import posterior",
        "importlib.import_module('bayesbag.results')",
        "import_module(f'bayesbag.results.{name}')",
        "import_module('..methods', __package__)",
        "__import__('bayesbag.results')",
    ],
)
def test_every_form_of_import_is_caught(source):
    assert wrong_imports("bayesbag.fitters.pymc.model.graph", source)
    assert not wrong_imports("bayesbag.cli.a.b.c", source.replace("sample", "api"))


@pytest.mark.parametrize(
    ("library", "homes"),
    [
        ("jax", ["fitters.pymc.compiled"]),
        ("pymc", ["fitters.adapters", "fitters.pymc.model", "fitters.pymc.compiled"]),
        ("pytensor", ["fitters.pymc.prior_mass", "fitters.pymc.model", "fitters.pymc.compiled"]),
        ("xarray", ["density.grid", "results", "storage", "plots"]),
        (
            "pandas",
            [
                *(
                    "resampling.units",
                    "density.grid",
                    "inputs",
                    "fitters.protocol",
                    "fitters.adapters",
                ),
                *("fitters.function_", "fitters.comparison_fitter", "fitters.conjugate"),
                *("fitters.pymc.model", "results", "storage", "plots", "report", "api", "cli"),
            ],
        ),
    ],
)
def test_libraries_stay_where_the_architecture_page_says(library, homes):
    users = [
        module.removeprefix("bayesbag.")
        for module, path in modules().items()
        if any(name.split(".")[0] == library for name in imported(module, path.read_text()))
    ]
    assert [user for user in users if not user.startswith(tuple(homes))] == []


def test_no_two_modules_share_a_name():
    names = Counter(path.stem for path in modules().values() if path.stem != "__init__")
    assert [name for name, count in names.items() if count > 1] == []


def test_the_tests_mirror_the_package():
    folders = {path.parent.relative_to(ROOT / "tests") for path in ROOT.glob("tests/**/test_*.py")}
    assert [folder for folder in folders if not (ROOT / "bayesbag" / folder).is_dir()] == []
