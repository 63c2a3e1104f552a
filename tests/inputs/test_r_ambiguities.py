"""A spelling that R reads otherwise than formulaic is refused, and its remedy has R's meaning."""

import numpy as np
import pandas as pd
import pytest

import bayesbag as bb
from bayesbag.inputs.formulas import Design
from bayesbag.inputs.r_ambiguities import refuse_r_ambiguities

DATA = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 4)), columns=[*"abcy"]).assign(
    x=np.arange(40) * 3, g=np.arange(40) % 7 + 1
)


@pytest.mark.parametrize("read", [bb.select, bb.conjugate.LinearRegression.from_formula])
@pytest.mark.parametrize(
    ("terms", "remedy"),
    [
        ("I(10 * x %/% 10)", r"a \* \(b %/% c\)"),
        ("log(1 + a^2 / x %% 7)", r"a \* \(b %/% c\)"),
        ("as.factor((x + 1) * g %% 2)", r"a \* \(b %/% c\)"),
        ("a * b %in% c", r"a \* \(b %in% c\)"),
        ("x + a / (b + g) %in% c", r"a / \(b %in% c\)"),
        ("C(g, contr.treatment(7))", r"contr.treatment\(base=7\)"),
        ("C(g, contrasts=contr.helmert(7))", "contr.helmert, without arguments"),
    ],
)
def test_an_ambiguous_spelling_is_refused(read, terms, remedy):
    with pytest.raises(ValueError, match=remedy):
        read(f"y ~ {terms}", DATA)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("I(10 * (x %/% 10))", [10 * (DATA.x // 10)]),
        ("I((10 * x) %/% 7)", [10 * DATA.x // 7]),
        ("I(x %/% 10 * 10)", [DATA.x // 10 * 10]),
        ("I(10 * x // 7)", [10 * DATA.x // 7]),
        ("a * (b %in% c)", [DATA.a, DATA.b * DATA.c, DATA.a * DATA.b * DATA.c]),
        ("(a * b) %in% c", [DATA.a * DATA.c, DATA.b * DATA.c, DATA.a * DATA.b * DATA.c]),
        ("a * x + b %in% c", [DATA.a, DATA.x, DATA.a * DATA.x, DATA.b * DATA.c]),
        ("C(g, contr.treatment(base=7))", [DATA.g == level for level in range(1, 7)]),
    ],
)
def test_an_unambiguous_spelling_has_its_columns(terms, expected):
    refuse_r_ambiguities(f"y ~ {terms}")
    np.testing.assert_allclose(Design(f"y ~ {terms}", DATA).x[:, 1:], np.column_stack(expected))


def test_a_saved_selection_keeps_the_meaning_that_it_was_fitted_with(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("bayesbag.inputs.r_ambiguities.refuse_r_ambiguities", lambda formula: None)
        saved = bb.select("y ~ I(10 * x %/% 7) + a * b %in% c", DATA, bags=20, random_seed=1)
    saved.save(tmp_path / "saved.nc")
    loaded = bb.load(tmp_path / "saved.nc")
    pd.testing.assert_frame_equal(loaded.predict(DATA), saved.predict(DATA))
