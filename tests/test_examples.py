"""Every example in the docs, the notebooks and models/ runs, and prints what its page shows.

A Python block that prints is followed by ``<!-- output -->`` and a ``text`` fence, which must match
exactly. For a PyMC model, whose draws vary between machines and library versions, the comment is
``<!-- output, to Monte Carlo error -->``.

To rewrite the shown outputs from the real ones, and add any that are missing, run this and read the
diff. An added output is marked as exact, so change its comment if it comes from PyMC.

    UPDATE_PRINTOUTS=1 pytest tests/test_examples.py -k docs
"""

import ast
import contextlib
import io
import os
import re
import runpy
import shlex
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASES = ("0d7b025", "6b34ac7")

EXACT, SAMPLED = "<!-- output -->", "<!-- output, to Monte Carlo error -->"
OUTPUT = re.compile(rf"^({EXACT}|{SAMPLED})\n```text\n(.*?)^```\n", re.DOTALL | re.MULTILINE)
PYTHON = re.compile(r"(^```python\n.*?^```\n)", re.DOTALL | re.MULTILINE)
# Digits in a name, or in a heading such as 94.5%, belong to the words.
NUMBER = re.compile(r"(?<![\w.])(-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?)(?![\w%]|\.\d)")

# How far a sampled figure may move. These cover the spread of the quick start between seeds.
SHARE, LAST_DIGITS, STATED_ERRORS, ROUGH_FACTOR = 0.1, 3, 5, 3


def blocks(text, language="(?:python|bash)"):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run_page(text, name):
    """Run a page's Python blocks in one namespace, then its commands. Returns what blocks print."""
    namespace, printouts = {"__name__": "example"}, []
    for number, code in enumerate(blocks(text, "python"), 1):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, f"{name}, block {number}", "exec"), namespace)
        printouts.append("".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines()))
    for command in "".join(blocks(text, "bash")).splitlines():
        run_module(shlex.split(command))
    return printouts


def run_module(arguments):
    """Do as ``python -m`` does, without the seconds that a new process takes to import."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exit_info:
        patch.setattr(sys, "argv", arguments)
        runpy.run_module(arguments[0], run_name="__main__")
    assert not exit_info.value.code, arguments


def agree_to_monte_carlo_error(shown, printed):
    """Whether the words are the same, however they wrap, and the numbers are close."""
    old, new = (NUMBER.split(" ".join(text.split())) for text in (shown, printed))
    if old[::2] != new[::2]:
        return False
    for at in range(1, len(old), 2):
        was, now = (Decimal(parts[at].replace(",", "")) for parts in (old, new))
        gap, last_digit = float(abs(was - now)), 10.0 ** was.as_tuple().exponent
        if old[at - 1].endswith(("± ", "= ")):
            # An error is itself rough, and so are K and L, which follow a kernel's bandwidth.
            close = was <= ROUGH_FACTOR * now and now <= ROUGH_FACTOR * was
        elif old[at + 1] == " ± ":
            close = gap <= STATED_ERRORS * float(old[at + 2]) + last_digit
        elif last_digit == 1:
            close = gap == 0  # A count, or a row's label.
        else:
            close = gap <= SHARE * abs(float(was)) + LAST_DIGITS * last_digit
        if not close:
            return False
    return True


def refreshed(text, printouts, *, keep_close=True):
    """The page with these printouts, one for each Python block, in place of those it shows."""
    parts = PYTHON.split(text)
    for at, printed in zip(range(2, len(parts), 2), printouts, strict=True):
        after, shown = parts[at], OUTPUT.search(parts[at])
        marker = shown[1] if shown else EXACT
        fence = f"{marker}\n```text\n{printed}```\n" if printed else ""
        if shown is None:
            parts[at] = f"\n{fence}{after}" if printed else after
        elif not (
            keep_close and marker == SAMPLED and agree_to_monte_carlo_error(shown[2], printed)
        ):
            parts[at] = after[: shown.start()] + fence + after[shown.end() :]
    return "".join(parts)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """Work in a scratch folder that has a clone's data."""
    (tmp_path / "models").symlink_to(ROOT / "models")
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_docs(page, clone):
    text = page.read_text("utf-8")
    printouts = run_page(text, page.name)
    if os.environ.get("UPDATE_PRINTOUTS") == "1":
        page.write_text(refreshed(text, printouts, keep_close=False), "utf-8")
    else:
        assert text == refreshed(text, printouts), "Stale: see UPDATE_PRINTOUTS in this module."


PRINTOUT = """\
         mean  94.5%         bagged
row 327  0.254  0.351  0.200 ± 0.004

It is overconfident in 1,000 bags (L = 787).
"""


def page_showing(printout, marker):
    return f"```python\nprint(fit)\n```\n\n{marker}\n```text\n{printout}```\n\nProse.\n"


@pytest.mark.parametrize("marker", [EXACT, SAMPLED])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("overconfident", "underconfident"),
        ("0.254", "0.304"),
        ("0.254", "-0.254"),
        ("0.254", "nan"),
        ("0.200", "0.230"),
        ("0.004", "0.04"),
        ("327", "328"),
        ("1,000", "1,001"),
        ("94.5%", "95.0%"),
        ("787", "78.7"),
        (PRINTOUT, ""),
    ],
    ids=lambda text: text[:14],
)
def test_a_stale_printout_is_rejected(marker, old, new):
    page = page_showing(PRINTOUT, marker)
    assert refreshed(page, [PRINTOUT]) == page
    assert refreshed(page, [PRINTOUT.replace(old, new)]) != page


@pytest.mark.parametrize(
    ("old", "new"),
    [("0.254", "0.255"), ("0.200 ± 0.004", "0.21 ± 0.01"), ("787", "1.07e+03"), (" in ", "\nin ")],
)
def test_only_a_sampled_printout_may_drift(old, new):
    printed = PRINTOUT.replace(old, new)
    exact, sampled = page_showing(PRINTOUT, EXACT), page_showing(PRINTOUT, SAMPLED)
    assert refreshed(exact, [printed]) == page_showing(printed, EXACT)
    assert refreshed(sampled, [printed]) == sampled
    assert refreshed(sampled, [printed], keep_close=False) == page_showing(printed, SAMPLED)


def test_a_missing_printout_is_added():
    page = "```python\nprint(fit)\n```\n\nProse.\n"
    assert refreshed(page, [""]) == page
    assert refreshed(page, [PRINTOUT]) == page_showing(PRINTOUT, EXACT)


def git(*arguments):
    command = ["git", "-C", ROOT, *arguments]
    return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout


def released_pages(release):
    """The release's pages, or only its README if git cannot list them."""
    try:
        names = git("ls-tree", "--name-only", release, "docs/").splitlines()
    except (OSError, subprocess.CalledProcessError):
        names = []
    return ["README.md", *(name for name in names if name.endswith(".md"))]


@pytest.mark.parametrize(
    ("release", "name"),
    [(release, name) for release in RELEASES for name in released_pages(release)],
)
def test_released_programs_still_run(release, name, clone):
    try:
        released = git("show", f"{release}:{name}")
    except (OSError, subprocess.CalledProcessError) as error:
        stop = pytest.fail if "CI" in os.environ else pytest.skip
        stop(f"This needs git, and a clone that has commit {release}: {error}")
    page = ROOT / name
    # Searching an iterator consumes it, so the blocks must also keep their order.
    today = iter(blocks(page.read_text("utf-8")) if page.exists() else [])
    if not all(block in today for block in blocks(released)):
        run_page(released, f"{release}:{name}")


def telling_words(message):
    """A literal message up to its first punctuation, with … for each value. Otherwise None."""
    if isinstance(message, ast.JoinedStr):
        text = "".join(p.value if isinstance(p, ast.Constant) else "…" for p in message.values)
    elif isinstance(message, ast.Constant) and isinstance(message.value, str):
        text = message.value
    else:
        return None
    return re.split(r"[.,:;(]", text)[0].strip()


def bag_error_messages(tree):
    """What is passed to BagError, and each ``cause`` that a check returns for others to raise."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == "BagError":
            yield from node.args[1:]
            yield from (keyword.value for keyword in node.keywords if keyword.arg == "cause")
        elif isinstance(node, ast.FunctionDef):
            inside = list(ast.walk(node))
            if not any(isinstance(step, ast.Raise) for step in inside):
                for step in inside:
                    if isinstance(step, ast.Assign) and ast.unparse(step.targets[0]) == "cause":
                        yield step.value


def test_the_errors_page_quotes_every_bag_error_and_no_other():
    raised = {
        words
        for path in (ROOT / "bayesbag").rglob("*.py")
        for message in bag_error_messages(ast.parse(path.read_text("utf-8")))
        if (words := telling_words(message))
    }
    page = (ROOT / "docs" / "errors.md").read_text("utf-8")
    quoted = re.findall(r"^(?:###|\|) `(.+?)`", page, re.MULTILINE)
    assert raised
    missing = [words for words in raised if not any(quote.startswith(words) for quote in quoted)]
    assert not missing, "Quote these in docs/errors.md, as a heading or at the start of a row."
    gone = [quote for quote in quoted if not quote.startswith(tuple(raised))]
    assert not gone, "docs/errors.md quotes messages that the package does not raise."


@pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)
def test_notebooks(path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": path.parent}}).execute()


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("articles.py", "overconfident for 6 of 6"),
        ("interval_coverage.py", "heteroskedastic_regression"),
        ("calibration.py", "treatment effect"),
        ("held_out.py", "| mtcars |"),
        ("deletions.py", "growth, eps"),
        ("experiments/trees.py", "guarantee"),
        ("experiments/spectral.py", "guarantee"),
        ("experiments/softmax.py", "long independent run"),
        ("experiments/forest.py", "variance at 100 bags"),
    ],
)
def test_scripts(script, expected):
    """The experiments also check their own claims."""
    command = [sys.executable, ROOT / "models" / script, "--quick"]
    assert expected in subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_synthetic_control_recovers_a_simulated_mixture(tmp_path):
    rng = np.random.default_rng(0)
    years = np.arange(1960, 1991)
    columns = ["gdp", "trade", "infrate", "industry", "schooling", "invest70", "invest80"]
    countries = {
        f"country {index}": pd.DataFrame(
            rng.normal(10, 2, 7) + rng.normal(0, 0.1, (len(years), 7)).cumsum(0), years, columns
        )
        for index in range(16)
    }
    countries["West Germany"] = 0.7 * countries["country 3"] + 0.3 * countries["country 5"]
    pd.concat(countries, names=["country", "year"]).to_csv(tmp_path / "panel.csv")
    script = ROOT / "models" / "experiments" / "synthetic_control.py"
    command = [sys.executable, script, tmp_path / "panel.csv", "--quick"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert re.search(r"^country 3 .* 0\.(70|69)", printed, re.MULTILINE), printed
