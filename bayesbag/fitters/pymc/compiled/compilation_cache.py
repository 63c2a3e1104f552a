"""Keep compiled programs in the user's cache directory, between calls and processes.

JAX's own cache is one per process, so using it would change the user's settings. The key here
hashes the program as it is traced in this call, and all the code that could compile it otherwise.
A stored program is used only if it passes its checksum and gives the right values on a test input.
"""

import hashlib
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import jax
import platformdirs

from bayesbag.common.arrays import digest
from bayesbag.common.atomic import write_atomically

MAX_CACHE_BYTES = 2**28
"""Above this size, the least recently used programs are deleted."""

_LIBRARIES = ("bayesbag", "jax", "jaxlib", "blackjax", "pytensor", "numpy")
_CHECKSUM_BYTES = 32


@cache
def _digest_toolchain() -> str:
    """Hash this package's source, the libraries' versions and the processor's features."""
    from llvmlite import binding

    sources = sorted(Path(__file__).parents[3].rglob("*.py"))
    processor = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    return digest(*map(Path.read_bytes, sources), *map(version, _LIBRARIES), *processor)


def load_or_compile(
    program_key: str,
    compile_program: Callable[[], jax.stages.Compiled],
    is_correct: Callable[[jax.stages.Compiled], bool],
) -> jax.stages.Compiled:
    """Return the stored program if ``is_correct`` accepts it; else compile and store it.

    Any failure of the cache, such as a read-only directory or a JAX that cannot serialize
    executables, only costs a compilation.
    """
    with suppress(Exception):
        program = _read_program(_get_path(program_key))
        if is_correct(program):
            return program
    program = compile_program()
    with suppress(Exception):
        _write_program(_get_path(program_key), program)
    return program


def _get_device() -> jax.Device:
    [device] = jax.numpy.zeros(()).devices()
    return device


def _get_path(program_key: str) -> Path:
    settings = sorted((name, repr(value)) for name, value in jax.config.values.items())
    flags = os.environ.get("XLA_FLAGS")
    name = digest(program_key, _digest_toolchain(), settings, flags, repr(_get_device()))
    return platformdirs.user_cache_path("bayesbag", appauthor=False) / "programs" / name


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _read_program(path: Path) -> jax.stages.Compiled:
    from jax.experimental.serialize_executable import deserialize_and_load

    content = path.read_bytes()
    payload = content[_CHECKSUM_BYTES:]
    if content[:_CHECKSUM_BYTES] != _compute_checksum(path, payload):
        raise ValueError(f"The checksum of {path} does not match its content.")
    with suppress(OSError):
        path.touch()
    device = _get_device()
    return deserialize_and_load(*pickle.loads(payload), device.client, [device])


def _write_program(path: Path, program: jax.stages.Compiled) -> None:
    from jax.experimental.serialize_executable import serialize

    payload = pickle.dumps(serialize(program))
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    write_atomically(path, _compute_checksum(path, payload) + payload)
    total_bytes = 0
    for entry in sorted(os.scandir(path.parent), key=lambda entry: -entry.stat().st_mtime):
        total_bytes += entry.stat().st_size
        if total_bytes > MAX_CACHE_BYTES:
            os.remove(entry)
