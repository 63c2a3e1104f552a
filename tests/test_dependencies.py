"""pyproject.toml declares every library that the package imports, and caps the fragile ones."""

import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.test_layout import ROOT, imported, modules

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
USER_EXTRAS = ("bambi", "dask", "formats")
"""Those that the package itself imports. The others are for the examples."""
REQUIREMENTS = [
    Requirement(line)
    for lines in (PROJECT["dependencies"], *map(PROJECT["optional-dependencies"].get, USER_EXTRAS))
    for line in lines
]
PRIVATE_MODULES = (
    "arviz.stats.stats_utils",
    "arviz_plots.backend",
    "arviz_stats.utils",
    "bambi.backend",
    "formulae.terms",
    "formulaic.parser.algos",
    "jax.experimental",
    "jax.extend",
    "pandas.io.common",
    "pymc.logprob.utils",
    "pytensor.tensor.rewriting",
)


def find_imported_names():
    names = set().union(*(imported(name, path.read_text()) for name, path in modules().items()))
    # "?" stands for a module whose name is a variable.
    ignored = {"bayesbag", "?", *sys.stdlib_module_names}
    return {name for name in names if name.partition(".")[0] not in ignored}


def find_undeclared(names, requirements):
    """Return the top-level packages of ``names`` that none of ``requirements`` provides."""
    declared = {canonicalize_name(requirement.name) for requirement in requirements}
    distributions = packages_distributions()
    return {
        package
        for package in {name.partition(".")[0] for name in names}
        if declared.isdisjoint(map(canonicalize_name, distributions.get(package, [package])))
    }


def test_every_imported_library_is_declared():
    assert find_undeclared(find_imported_names(), REQUIREMENTS) == set()


@pytest.mark.parametrize("library", ["pytensor", "llvmlite", "formulae"])
def test_a_missing_declaration_is_detected(library):
    others = [requirement for requirement in REQUIREMENTS if requirement.name != library]
    assert find_undeclared(find_imported_names(), others) == {library}


def test_a_library_whose_private_names_are_used_has_an_upper_bound():
    private = {
        name for name in find_imported_names() if name.startswith(PRIVATE_MODULES) or "._" in name
    }
    capped = [
        requirement
        for requirement in REQUIREMENTS
        if any(specifier.operator.startswith("<") for specifier in requirement.specifier)
    ]
    assert private
    assert find_undeclared(private, capped) == set()
