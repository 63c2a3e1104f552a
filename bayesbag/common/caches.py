"""Give the libraries somewhere to cache, where neither the install nor the home can be written."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _is_writable(folder: str) -> bool:
    path = Path(os.path.expanduser(folder))
    try:
        with tempfile.TemporaryFile(dir=next(p for p in (path, *path.parents) if p.exists())):
            return path.is_absolute()
    except OSError:
        return False


def provide_folders() -> None:
    """PyTensor and ArviZ cannot be imported without one. Settings that work are left alone."""
    flags, settings = os.environ.get("PYTENSOR_FLAGS", ""), {}
    if not _is_writable(os.environ.get("XDG_CACHE_HOME") or "~/.cache"):
        settings["XDG_CACHE_HOME"] = ""
    if "compiledir" not in flags and not _is_writable("~/.pytensor"):
        settings["PYTENSOR_FLAGS"] = f"{flags},base_compiledir=".lstrip(",")
    if settings:
        with suppress(OSError):
            folder, owner = tempfile.mkdtemp(prefix="bayesbag-"), os.getpid()
            atexit.register(lambda: os.getpid() == owner and shutil.rmtree(folder, True))
            os.environ.update({name: start + folder for name, start in settings.items()})


def cached_kernel(**options: Any) -> Callable[[_Function], _Function]:
    """``numba.njit``, with its cache wherever there is a folder for that."""
    import numba

    def compiled(function: _Function) -> _Function:
        kernel = numba.njit(**options)(function)
        with suppress(RuntimeError):
            kernel.enable_caching()
        return kernel

    return compiled
