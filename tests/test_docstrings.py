"""Every public name explains itself, shows its keywords, and is in the reference."""

import inspect
import re
from functools import cached_property

import pytest

import bayesbag as bb

LISTED = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (bb, bb.conjugate, bb.spaces)
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}
FAMILIES = {
    f"bayesbag.conjugate.families.{family.__name__}": family
    for family in (bb.conjugate.families.Marginal, *bb.conjugate.families.FAMILIES.values())
}
PUBLIC = LISTED | FAMILIES
FUNCTIONS = [name for name, value in PUBLIC.items() if not inspect.isclass(value)]
CLASSES = [name for name, value in PUBLIC.items() if inspect.isclass(value)]
# Users get these from the library, and never call their constructors.
RECEIVED = {
    "bayesbag.BagError",
    "bayesbag.BaggedComparison",
    "bayesbag.BaggedOutput",
    "bayesbag.BaggedPosterior",
    "bayesbag.BaggedSelection",
    "bayesbag.Prediction",
    "bayesbag.Score",
    "bayesbag.Stability",
    "bayesbag.StableSet",
}


def own_docstring(name):
    """Not a base class's, and not the signature that a dataclass writes for want of one."""
    value = PUBLIC[name]
    text = inspect.cleandoc(value.__doc__ or "")
    return "" if text.startswith(f"{value.__name__}(") else text


def has_section(name, title):
    return f"{title}:" in own_docstring(name).splitlines()


def parameters(value):
    if inspect.isclass(value) and issubclass(value, dict):
        return list(value.__annotations__)
    return list(inspect.signature(value).parameters)


@pytest.mark.parametrize("name", PUBLIC)
def test_it_has_a_docstring_with_an_example(name):
    assert own_docstring(name)
    assert has_section(name, "Examples")
    assert ">>> " in own_docstring(name)


@pytest.mark.parametrize("name", [name for name in PUBLIC if name not in RECEIVED])
def test_every_parameter_has_an_entry(name):
    described = re.findall(r"^    \*{0,2}(\w+):", own_docstring(name), re.MULTILINE)
    assert [each for each in parameters(PUBLIC[name]) if each not in described] == []


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_says_what_it_returns(name):
    assert has_section(name, "Returns")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_lists_its_keywords(name):
    kinds = [each.kind for each in inspect.signature(PUBLIC[name]).parameters.values()]
    assert inspect.Parameter.VAR_KEYWORD not in kinds


@pytest.mark.parametrize("name", CLASSES)
def test_every_method_and_property_has_a_docstring(name):
    documented = {}
    for base in PUBLIC[name].__mro__:
        if not base.__module__.startswith("bayesbag"):
            continue
        for attribute, member in vars(base).items():
            if inspect.isroutine(member) or isinstance(member, property | cached_property):
                documented[attribute] = documented.get(attribute) or member.__doc__
    assert [each for each, text in documented.items() if not (text or each[0] == "_")] == []


@pytest.mark.parametrize("name", LISTED)
def test_it_is_in_the_reference(name, root):
    assert f"::: {name}" in (root / "docs" / "api.md").read_text().splitlines()
