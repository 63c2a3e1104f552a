"""Compiled programs are cached, and what the cache holds never changes a result."""

import shutil
import sys
from contextlib import nullcontext

import jax
import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytest
from scipy import sparse

import bayesbag as bb
from bayesbag.common.stages import heard_by
from bayesbag.fitters.adapters import Settings, fitter_of
from bayesbag.fitters.pymc.compiled import compilation_cache, lowering
from bayesbag.fitters.pymc.compiled.jaxpr_digest import digest_jaxpr
from bayesbag.fitters.pymc.compiled.samplers import Samplers
from bayesbag.fitters.pymc.model.graph import RowArray

X, Y = np.random.default_rng(0).normal(size=(2, 60))
ROW_COUNT = 1200
"""Enough that JAX passes even a boolean mask of the rows as a hidden argument."""


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(
        compilation_cache.platformdirs, "user_cache_path", lambda *_, **__: tmp_path
    )
    return tmp_path / "programs"


def make_regression(x=X, y=Y, prior_sd=1.3, power=1):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", 0, prior_sd) ** power * x, observed=y)
    return model


def needs_compilation(x=X, y=Y, prior_sd=1.3, power=1):
    """Return whether the density had to be compiled. Its values must be right either way."""
    graph = fitter_of(make_regression(x, y, prior_sd, power), Settings()).graph
    stages = []
    with heard_by(stages.append):
        [actual] = Samplers(graph).density.values(np.array([[[0.0], [0.7]]]), np.ones((1, len(y))))
    expected = (y @ y - ((y - 0.7**power * x) ** 2).sum() - (0.7 / prior_sd) ** 2) / 2
    assert actual[1] - actual[0] == pytest.approx(expected)
    return "compiling" in stages


def make_model_and_posterior_mean(kind, slope, seed):
    """Return a regression whose data enter its graph as ``kind`` says, and its exact mean."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=ROW_COUNT)
    y = slope * x + rng.normal(size=ROW_COUNT)
    is_used = (np.arange(ROW_COUNT) + seed) % 10 > 0
    with pm.Model() as model:
        b = pm.Normal("b", 0, 10)
        if kind == "missing response":
            pm.Normal("y", b * x, observed=np.where(is_used, y, np.nan))
        elif kind == "missing predictor":
            # The imputed value is multiplied by 0, which leaves a closed form.
            imputed = pm.Normal("x", observed=np.where(np.arange(ROW_COUNT) == seed, np.nan, x))
            is_used = np.arange(ROW_COUNT) != seed
            pm.Normal("y", b * imputed * is_used, observed=y)
        elif kind == "boolean mask":
            pm.Normal("y", (b * x)[is_used], observed=y[is_used])
        elif kind == "sparse design":
            design = pytensor.sparse.as_sparse_variable(sparse.csr_matrix((x * is_used)[:, None]))
            pm.Normal("y", pytensor.sparse.structured_dot(design, b[None, None])[:, 0], observed=y)
        else:
            steps, _ = pytensor.scan(lambda step: step * x * is_used, [b[None]])
            pm.Normal("y", steps[0], observed=y)
    return model, (x @ (y * is_used)) / (x @ (x * is_used) + 0.01)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "kind", ["missing response", "missing predictor", "boolean mask", "sparse design", "scan"]
)
def test_a_run_on_other_data_changes_no_result(kind, cache_directory):
    def run_fit(slope, seed):
        model, expected = make_model_and_posterior_mean(kind, slope, seed)
        rows = "shared" if kind == "missing predictor" else None
        fit = bb.sample(model, bags=4, rows=rows, method="laplace", random_seed=1)
        assert fit.posterior(standard=True)["b"].mean() == pytest.approx(expected, abs=0.005)
        return fit.posterior()

    with_empty_cache = run_fit(-2, 1)
    shutil.rmtree(cache_directory, ignore_errors=True)
    run_fit(2, 2)
    x_bytes = np.random.default_rng(2).normal(size=3)[:1].tobytes()
    assert not any(x_bytes in path.read_bytes() for path in cache_directory.glob("*"))
    assert run_fit(-2, 1).equals(with_empty_cache)


def test_the_digest_of_a_jaxpr_reads_nested_constants_and_refuses_callbacks():
    def compute_digest(values):
        inner = jax.jit(lambda x: (x * values).sum())
        return digest_jaxpr(jax.make_jaxpr(lambda x: jax.lax.map(inner, x))(np.ones(2)))

    values = np.arange(5000.0)
    assert compute_digest(values) == compute_digest(values.copy())
    assert compute_digest(values).max_constant_size == 5000
    assert compute_digest(values).hash != compute_digest(np.where(values == 2500, 0, values)).hash
    callback = jax.make_jaxpr(lambda x: jax.pure_callback(np.sin, x, x))(1.0)
    assert digest_jaxpr(callback).hash is None


def test_new_data_of_one_shape_skip_the_compiler_and_another_model_does_not():
    assert needs_compilation()
    assert not needs_compilation()
    assert not needs_compilation(x=Y, y=X + 1)
    needs_compilation(prior_sd=0.7)
    assert needs_compilation(power=3)
    assert needs_compilation(x=X[:50], y=Y[:50])


@pytest.mark.parametrize("damage", [lambda data: data[:-9] + b"x" * 9, lambda data: data[:20]])
def test_a_damaged_program_is_compiled_again(cache_directory, damage):
    needs_compilation()
    for path in cache_directory.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert needs_compilation()
    assert not needs_compilation()


def run_nuts(monkeypatch, power, is_discrete=False):
    """Return the draws of a fit, and the number of programs that it compiled."""
    with pm.Model() as model:
        mean = pm.Normal("b", 1, 0.3) ** power * X
        pm.Normal("y", mean + (pm.Bernoulli("z", 0.3) if is_discrete else 0), observed=Y)
    stages = []
    monkeypatch.setattr(lowering, "stage", lambda name: nullcontext(stages.append(name)))
    monkeypatch.setattr(Samplers, "compile_ahead", lambda self: None)
    return bb.sample(model, bags=2, method="nuts", random_seed=1).posterior(), len(stages)


@pytest.mark.parametrize("is_discrete", [False, True])
def test_a_wrong_program_under_the_right_key_fails_its_check(monkeypatch, is_discrete):
    def make_colliding_key(self, arguments):
        name = getattr(self._function, "__name__", "")
        monkeypatch.setattr(compilation_cache, "_digest_toolchain", lambda: name)
        return compile_program(self, arguments)

    compile_program = lowering.Program._compile
    monkeypatch.setattr(lowering.Program, "_compile", make_colliding_key)
    monkeypatch.setattr(
        lowering, "digest_jaxpr", lambda jaxpr: digest_jaxpr(jaxpr)._replace(hash="same")
    )
    _, program_count = run_nuts(monkeypatch, 3, is_discrete)
    assert run_nuts(monkeypatch, 5, is_discrete)[1] == program_count
    assert run_nuts(monkeypatch, 5, is_discrete)[1] == 0


def test_cached_programs_give_the_same_draws(monkeypatch):
    expected, _ = run_nuts(monkeypatch, 1)
    actual, compilation_count = run_nuts(monkeypatch, 1)
    assert compilation_count == 0
    assert actual.equals(expected)


def test_a_change_in_the_code_changes_the_key(monkeypatch):
    needs_compilation()
    monkeypatch.setattr(RowArray, "masked", lambda self, counts, values, xp=np: values)
    assert needs_compilation()


def test_another_release_has_other_programs(monkeypatch):
    needs_compilation()
    get_version = compilation_cache.version
    monkeypatch.setattr(
        compilation_cache, "version", lambda name: "9" if name == "bayesbag" else get_version(name)
    )
    uncached = compilation_cache._digest_toolchain.__wrapped__
    monkeypatch.setattr(compilation_cache, "_digest_toolchain", uncached)
    assert needs_compilation()


def test_a_jax_without_serialization_or_an_xla_option_only_compiles_more(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax.experimental.serialize_executable", None)
    monkeypatch.setitem(lowering._SPEED_OPTIONS, "xla_option_of_another_version", 1)
    assert needs_compilation()
    assert needs_compilation()


def test_a_directory_that_cannot_be_written(cache_directory):
    cache_directory.touch()
    assert needs_compilation()
    assert needs_compilation()


def test_the_cache_keeps_to_its_size(cache_directory, monkeypatch):
    needs_compilation()
    size = sum(path.stat().st_size for path in cache_directory.iterdir())
    monkeypatch.setattr(compilation_cache, "MAX_CACHE_BYTES", 1.5 * size)
    needs_compilation(power=3)
    assert sum(path.stat().st_size for path in cache_directory.iterdir()) <= 1.5 * size
    assert not needs_compilation(power=3)
