"""Let deep code say what it is doing, to whichever progress bar is showing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_Listener = Callable[[str | None], None]

_listener: ContextVar[_Listener] = ContextVar("listener", default=lambda words: None)
_current: ContextVar[str | None] = ContextVar("stage", default=None)


@contextmanager
def heard_by(listener: _Listener) -> Iterator[None]:
    """It is told each stage of this thread's work, and None between them."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


listener, listen = _listener.get, _listener.set
"""To hand this thread's listener to a new thread."""


@contextmanager
def stage(words: str) -> Iterator[None]:
    token = _current.set(words)
    _listener.get()(words)
    try:
        yield
    finally:
        _current.reset(token)
        _listener.get()(_current.get())
