"""Reports in a real browser."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from scipy import stats

import bayesbag as bb

NAMES = ["<b>x</b>", "=1+1", "$a_b$", "<script>console.error(1)</script>"]
DATA = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 5)), columns=[*NAMES, "y"])
DATA.index = [f"<i>{row}</i>" for row in range(30)]
RESULTS = {
    "select": lambda: bb.select("y ~ .", DATA, bags=50),
    "sample": lambda: bb.sample(bb.conjugate.LinearRegression(DATA[NAMES], DATA.y), bags=50),
    "compare": lambda: bb.compare(
        {name: bb.conjugate.LinearRegression(DATA[name], DATA.y) for name in NAMES}, bags=50
    ),
    "bag": lambda: bb.bag(lambda data: data.mean(), DATA, bags=50, cores=1),
}


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        assert not os.environ.get("CI"), "CI must have a browser"
        pytest.skip("needs Chromium or Chrome on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.mark.parametrize("kind", RESULTS)
def test_no_error_no_request_and_names_as_typed(browser, kind, tmp_path):
    RESULTS[kind]().report(path := tmp_path / "report.html")
    page, errors, requests = browser.new_page(viewport={"width": 375, "height": 700}), [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert errors == []
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    text = page.inner_text("body")
    assert all(name in text for name in [*NAMES, "<i>"])
    assert page.locator("b, i, script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") >= 3


def test_it_says_what_was_fitted_and_how_it_predicts_even_without_the_model(tmp_path):
    model = bb.conjugate.NormalMean(DATA.y, sigma=1, prior_mean=0, prior_sd=2)
    fit, precision = bb.sample(model, bags=50, random_seed=1), 30.25
    fit.save(tmp_path / "bare.nc")
    fit.report(tmp_path / "fit.html")
    fit.save(tmp_path / "fit.nc")
    for name in ("bare", "fit"):
        bb.load(tmp_path / f"{name}.nc").report(tmp_path / f"loaded {name}.html")
    pages = [
        (tmp_path / f"{name}.html").read_text() for name in ("fit", "loaded fit", "loaded bare")
    ]
    low = stats.norm.ppf(0.055, DATA.y.sum() / precision, precision**-0.5)
    for page in pages:
        assert "Normal(0, 2)" in page
        assert f"<td>{low:.2f}</td>" in page
    for page in pages[:2]:
        assert fit.score().verdict()[0] in page
        assert "89% intervals over those data sets" in page
    assert pages[2].count("It was not computed. A saved result does not hold its model") == 2
