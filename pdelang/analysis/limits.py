"""Bounds on a spec, far above real use. They keep every check and every refusal quick."""

import contextlib
import ctypes
import threading
import time
from collections.abc import Iterator

from pdelang.errors import Span, SpecError, TimeLimitError
from pdelang.grammar import syntax

MAX_NAMES = 1000
MAX_NODES = 2000
# Of a symbolic value. sympy takes exponential time to build nested fractions.
MAX_HEIGHT = 16
MAX_EXPONENT = 64
MAX_CHANNELS = 1_000_000
MAX_AXIS_SAMPLES = 256
MAX_FIBRES = 1024
# Of the linear map of a fibre's sample, and of its inverse.
MAX_STRETCH = 10_000
MAX_WINDOW = 63
MAX_TAPS = 16384
# Kernels keep a tap's neighbour and each of its offsets in one byte.
MAX_NEIGHBOURS = 255
MAX_OFFSET = 127
# Of taps times fibres.
MAX_TABLE = 2**22
MAX_FACTOR = 64
MAX_ROUNDS = 1000
MAX_BASIS = 2**24
# Times and spacings lie between this and its reciprocal, so that their squares fit float32.
MAX_SCALE = 1e12
# Of one layer's proof and lowering, both by the clock and in processor time.
MAX_SECONDS = 60.0
# Each of these in a layer's arrays adds as long again: a million points take a while to triangulate.
BYTES_PER_LIMIT = 10**7


@contextlib.contextmanager
def depth_guard(place: syntax.Node) -> Iterator[None]:
    """The parser bounds the depth of one expression, but names can chain expressions to any depth."""
    try:
        yield
    except RecursionError:
        raise SpecError("the definitions here nest more deeply than the limit", place.span) from None


class _Overdue(BaseException):
    """Like KeyboardInterrupt, it passes the handlers inside sympy."""


@contextlib.contextmanager
def time_limit(place: Span, subject: str, array_bytes: int = 0) -> Iterator[None]:
    """Interrupts the block from another thread: sympy has no time-outs, and signals need the main thread."""
    checker, start = ctypes.c_ulong(threading.get_ident()), time.process_time()
    seconds = MAX_SECONDS * (1 + array_bytes // BYTES_PER_LIMIT)
    finished, deciding = threading.Event(), threading.Lock()

    def watch() -> None:
        pause = seconds
        while not finished.wait(pause):
            pause = seconds / 10
            with deciding:
                if not finished.is_set() and time.process_time() - start >= seconds:
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(checker, ctypes.py_object(_Overdue))

    watcher = threading.Thread(target=watch, daemon=True)
    try:
        watcher.start()
        try:
            yield
        finally:
            with deciding:
                finished.set()
            watcher.join()
    except _Overdue:
        finished.set()
        message = f"checking {subject} takes longer than the limit of {seconds:g} seconds"
        raise TimeLimitError(message, place, ("simplify its expressions, or split it up",)) from None
