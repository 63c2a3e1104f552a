"""The command line, on files as people save them."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from calibration import clusters, series

import bayesbag as bb
from bayesbag.cli.commands import main

DATA = pd.DataFrame(
    np.random.default_rng(0).normal(size=(20, 3)).round(3), columns=["größe", "b", "y"]
).assign(site=["north", "south"] * 10)
CLEAN = DATA.to_csv(index=False)
MODEL_FILE = """
import bayesbag as bb
print("chatter")
def model(data):
    return bb.conjugate.Normal(data.y)
def models(data):
    return {"narrow": bb.conjugate.NormalMean(data.y, sigma=0.1), "free": model(data)}
"""


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "data.csv").write_text(CLEAN, "utf-8")
    (tmp_path / "model.py").write_text(MODEL_FILE)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["bayesbag", *arguments])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or 0, *capsys.readouterr()

    return run


def inclusion(run, name, *options):
    status, out, err = run(
        "select",
        name,
        "--formula",
        "y ~ .",
        "--bags",
        "20",
        "--random-seed",
        "1",
        "--json",
        *options,
    )
    assert status == 0, err
    return json.loads(out)["inclusion"]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.replace(",", ";").encode(), ()),
        (CLEAN.replace(",", "\t").encode(), ()),
        (CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), ()),
        (CLEAN.replace("\n", "\n\n,,,\n", 3).encode(), ()),
        (f"Survey results, final\n\n{CLEAN}".encode(), ()),
        (f"Survey results,,,\n,,,\n{CLEAN}".encode(), ()),
        (f"Survey results\n{CLEAN}".replace(",", ";").encode(), ()),
        (CLEAN.replace(",", " , ").encode(), ()),
        (CLEAN.encode("cp1252"), ("--encoding", "cp1252")),
        (DATA.to_csv(index=False, sep=";", decimal=",").encode(), ("--decimal", ",")),
    ],
)
def test_untidy_files_give_the_clean_result(run, tmp_path, content, options):
    (tmp_path / "saved [1].csv").write_bytes(content)
    assert inclusion(run, "saved [1].csv", *options) == inclusion(run, "data.csv")


def test_parquet_xlsx_and_python_agree(run):
    DATA.to_parquet("data.parquet")
    DATA.to_excel("data.xlsx", index=False, startrow=2)
    expected = (
        bb.select("y ~ .", DATA, bags=20, random_seed=1)
        .inclusion()
        .reset_index()
        .to_dict("records")
    )
    for name in ("data.csv", "data.parquet", "data.xlsx"):
        assert inclusion(run, name) == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN.encode("cp1252"), (), "--encoding"),
        (DATA.to_csv(index=False, sep=";", decimal=",").encode(), (), "--decimal"),
        (
            CLEAN.replace("0.126", '"1,234"').encode(),
            (),
            "'größe' looks numeric but is text: row 0 has '1,234'",
        ),
        (CLEAN.replace("0.126", "n/a").encode(), (), "1 in 'größe'"),
        (CLEAN.replace("0.126", "0,126").encode(), (), "line 2 has more cells"),
        (b"", (), "header"),
        (CLEAN.encode(), ("--formula", "y ~ grösse"), "Did you mean 'größe'"),
        (CLEAN.encode(), ("--report", "absent/out.html"), "does not exist"),
        (CLEAN.encode(), ("--save", "bad.csv"), "overwritten"),
        (CLEAN.encode(), ("--bags", "many"), "'many'"),
        (CLEAN.encode(), ("--cores", "x"), "--cores"),
    ],
)
def test_errors_are_one_line_that_names_the_cause(run, tmp_path, content, options, message):
    (tmp_path / "bad.csv").write_bytes(content)
    status, out, err = run("select", "bad.csv", "--formula", "y ~ .", *options)
    assert status != 0 and out == "" and message in err and err.count("\n") == 1


def test_sample_compare_save_and_report(run, tmp_path):
    status, out, err = run(
        "sample",
        "model.py",
        "data.csv",
        "--strata",
        "site",
        "--scheme",
        "subbag:0.7",
        "--save",
        "fit.nc",
    )
    assert status == 0 and "1,000 subbags of 14 from 20 rows in 2 strata" in out
    assert "chatter" in err and "chatter" not in out and "\x1b" not in out + err
    assert run("report", "fit.nc", "--report", "fit.html")[1] == out
    assert "It was not measured" in (tmp_path / "fit.html").read_text()
    _, out, _ = run("compare", "model.py", "data.csv", "--json", "--bags", "1", "--checkpoint", "c")
    assert json.loads(out)["summary"][1] | {"standard_log_evidence": 0} == {
        "model": "free",
        "weight": 1,
        "mcse": None,
        "standard_weight": 1,
        "standard_log_evidence": 0,
    }


def test_guarantee(run):
    _, out, _ = run("guarantee", "--n", "2000", "--models", "100", "--scheme", "subbag", "--json")
    assert json.loads(out)["banach"] == pytest.approx(0.015165, abs=1e-6)


def test_import_and_help_load_nothing_heavy():
    code = """
import sys, bayesbag as bb, bayesbag.cli.commands
bb.guarantee(bb.spaces.Simplex(3), n=10)
assert not {"pandas", "scipy"} & set(sys.modules)
bb.sample, bb.conjugate, bb.load
assert not {"pymc", "jax", "numba", "arviz", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_dated_files_clusters_and_totals(run, tmp_path):
    def printed(*arguments):
        status, out, err = run(*arguments, "--bags", "50", "--random-seed", "1")
        assert status == 0, err
        return " ".join(out.split())

    series(np.random.default_rng(1), 0.8).to_csv("dated.csv", index_label="day")
    clusters(np.random.default_rng(1)).to_csv("sites.csv", index=False)
    assert "rows are dated" in printed("sample", "model.py", "dated.csv")
    assert "from 10 blocks" in printed("compare", "model.py", "dated.csv", "--blocks", "20")
    assert "Blocks have" in printed("select", "dated.csv", "--formula", "y ~ x", "--blocks", "auto")
    assert "200 rows" in printed("sample", "model.py", "dated.csv", "--units", "rows")
    assert "groups='site'" in printed("sample", "model.py", "sites.csv")
    (tmp_path / "totals.csv").write_text("arm,y,n\nA,10,100\nB,25,150\n")
    (tmp_path / "totals.py").write_text(
        "import bayesbag as bb\nmodel = lambda data: bb.conjugate.BetaBinomial(data.y, data.n)"
    )
    assert "250 trials in 2 strata" in printed(
        "sample", "totals.py", "totals.csv", "--strata", "arm"
    )
    status, _, err = run("sample", "model.py", "sites.csv", "--groups", "site", "--blocks", "3")
    assert status == 1 and "Give one" in err


def test_families_search_and_the_stable_set(run):
    counts = DATA.assign(y=np.arange(20) % 7 + 5 * (DATA.b > 0), days=np.arange(20) % 3 + 1)
    counts.to_csv("counts.csv", index=False)
    for formula, options in (
        ("y ~ . + offset(log(days))", {"family": "poisson", "method": "search"}),
        ("site ~ b + y", {}),
        ("y ~ b + site", {"prior": "zellner-siow"}),
    ):
        flags = [text for name, value in options.items() for text in (f"--{name}", value)]
        flags += ["--bags", "20", "--random-seed", "1", "--save", "saved.nc", "--eps", "0.3"]
        status, out, err = run("select", "counts.csv", "--formula", formula, *flags, "--json")
        assert status == 0, err
        options |= {"prior": bb.conjugate.ZellnerSiow()} if "prior" in options else {}
        expected, facts = (
            bb.select(formula, counts, bags=20, random_seed=1, **options),
            json.loads(out),
        )
        assert facts["inclusion"] == expected.inclusion().reset_index().to_dict("records")
        assert facts["stable_set"]["models"] == expected.stable_set(0.3).models
    assert repr(expected.stable_set(0.2)) in run("report", "saved.nc", "--eps", "0.2")[1]
    assert "Stable set of 1 model," in run("compare", "model.py", "data.csv", "--eps", "0.1")[1]
    status, out, err = run("select", "counts.csv", "--formula", "y ~ b", "--eps", "0")
    assert (status, out) == (1, "") and "--eps must be" in err
    run("sample", "model.py", "data.csv", "--save", "saved.nc")
    assert "is a posterior" in run("report", "saved.nc", "--eps", "0.2")[2]


def test_a_saved_selection_predicts_and_scores_a_table(run, tmp_path):
    run("select", "data.csv", "--formula", "y ~ .", "--bags", "64", "--save", "s.nc")
    DATA[:2].assign(name=["=1+1", "plain"]).to_csv("new.csv", index=False, sep=";", decimal=",")
    options = ("s.nc", "new.csv", "--decimal", ",", "--labels", "name")
    status, out, err = run("predict", *options, "--output", "out.csv")
    assert status == 0, err
    assert "=1+1" in out
    written, selection = pd.read_csv("out.csv", index_col=0), bb.load("s.nc")
    assert list(written.index) == ["'=1+1", "plain"]
    assert np.allclose(written, selection.predict(DATA[:2]))
    scores = json.loads(run("score", *options, "--json")[1])["table"]
    assert np.allclose([row["bagged"] for row in scores], selection.score(DATA[:2]).table["bagged"])
    assert run("score", "s.nc")[1].strip() == repr(selection.score())
    DATA.drop(columns="b").to_csv("new.csv", index=False)
    assert "lack the column 'b'" in run("predict", "s.nc", "new.csv")[2]
    assert "would be overwritten" in run("predict", "s.nc", "new.csv", "--output", "new.csv")[2]


def test_a_saved_posterior_takes_its_model_file_again(run, tmp_path):
    (tmp_path / "model.py").write_text(
        "import bayesbag as bb\n"
        "def new_data(data):\n    return data.assign(x=data.b**2)\n"
        "def model(data):\n"
        "    return bb.conjugate.LinearRegression.from_formula('y ~ x', new_data(data))\n"
    )
    DATA.assign(y=DATA.y.mask(DATA.index == 3)).to_csv("gaps.csv", index=False)
    run("sample", "model.py", "gaps.csv", "--missing", "drop", "--bags", "64", "--save", "f.nc")
    assert "--model FILE --data TABLE" in run("predict", "f.nc", "data.csv")[2]
    fitted = ("f.nc", "data.csv", "--model", "model.py", "--data")
    found = json.loads(run("predict", *fitted, "gaps.csv", "--json")[1])["table"]
    line = np.polyfit(DATA.b.drop(3) ** 2, DATA.y.drop(3), 1)
    assert np.allclose(
        [row["standard_mean"] for row in found], np.polyval(line, DATA.b**2), atol=1e-3
    )
    assert "20 new rows" in run("score", *fitted, "gaps.csv")[1]
    assert "not the model, or not the data" in run("score", *fitted, "data.csv")[2]


GROUPED = """
import numpy as np, pymc as pm, bayesbag as bb
def model(data):
    data = data.{}
    return {}
"""
SITES = pd.DataFrame({"site": np.arange(60) // 6, "x": np.sin(np.arange(60.0) ** 2).round(4)})
SITES["y"] = SITES.site + SITES.x / 10
SITES["hit"] = (SITES.site % 2).astype(int)
LOGISTIC = "pm.Model()\ndef model(data, plain=model):\n    data = data.sort_values('x')\n"
LOGISTIC += "    with plain(data) as built:\n"
LOGISTIC += "        logit = pm.Normal('a') + pm.Normal('b') * data.x.to_numpy()\n"
LOGISTIC += "        pm.Bernoulli('hit', logit_p=logit, observed=data.hit.to_numpy())\n"
LOGISTIC += "    return built"


@pytest.mark.parametrize(
    ("change", "model", "kept"),
    [
        ("sort_values('x')", "bb.conjugate.Normal(data.y.to_numpy())", 60),
        ("query('x > 0').reset_index()", "bb.conjugate.Normal(data.y)", (SITES.x > 0).sum()),
        ("sort_values('x')", "bb.conjugate.BetaBinomial(data.hit)", 60),
        ("copy()", "bb.conjugate.Normal((data.y + data.x / 7).to_numpy())", 60),
        ("copy()", LOGISTIC, 60),
    ],
)
def test_each_row_keeps_its_group_whatever_the_model_file_does(run, tmp_path, change, model, kept):
    SITES.to_csv("sites.csv", index=False)
    (tmp_path / "grouped.py").write_text(GROUPED.format(change, model))
    options = ("--groups", "site", "--bags", "20", "--save", "fit.nc")
    status, _, err = run("sample", "grouped.py", "sites.csv", *options)
    assert status == 0, err
    fit = bb.load("fit.nc")
    units, [seen] = fit.run.bags.units, fit.data["observed_data"].values()
    site = np.array(units.labels)[units.unit_of_row]
    assert len(site) == kept
    np.testing.assert_allclose(seen.values, site % 2 if "hit" in model else site, atol=0.3)


def test_rows_that_cannot_be_traced_are_refused(run, tmp_path):
    SITES.to_csv("sites.csv", index=False)
    model = "bb.conjugate.BetaBinomial(data.hit.to_numpy())"
    (tmp_path / "grouped.py").write_text(GROUPED.format("sort_values('x')", model))
    status, _, err = run("sample", "grouped.py", "sites.csv", "--groups", "site")
    assert status == 1 and "cannot be matched to the model's rows" in err


def test_what_was_left_out_of_a_file_is_said_and_explains_errors(run, tmp_path):
    lines = CLEAN.splitlines()
    text = "\n".join([f"{lines[0]},z,z", *(f"{line},1,2" for line in lines[1:]), "Source: us"])
    (tmp_path / "twice.csv").write_text(text, "utf-8")
    status, out, _ = run("select", "twice.csv", "--formula", "y ~ b", "--bags", "20")
    assert status == 0 and "Line 22 was left out" in out
    for formula in ("y ~ .", "y ~ z", "y ~ log(`z`)"):
        assert "repeats 'z'" in run("select", "twice.csv", "--formula", formula)[2]
    with pd.ExcelWriter("book.xlsx") as writer:
        pd.DataFrame({"about": ["a survey", "of homes"]}).to_excel(writer, sheet_name="cover")
        DATA.to_excel(writer, sheet_name="homes")
    assert "'homes'. --sheet" in run("select", "book.xlsx", "--formula", "y ~ b")[2]
