"""All the checks, with those that matter most first."""

from collections.abc import Iterator

from ..bench.cases import Scale, all_cases
from . import runtime
from .hard_values import hard_values
from .samples import Samples, op_names
from .session import Check, Session
from .timings import Timings


def all_checks(session: Session, scale: Scale) -> Iterator[Check]:
    """Later ones depend on what earlier ones found, so each must run before the next is taken."""
    own, other = ("cpu", "gpu") if session.context._traits.cpu else ("gpu", "cpu")
    samples, timings = Samples(), Timings(all_cases(scale), session.report.timings)
    with_kernels, composed = op_names()
    yield from runtime.basics(session.open_context)
    for dtype in ("float32", "float16"):
        yield from samples.first(with_kernels, dtype)
        yield from hard_values(with_kernels, dtype)
    # These are also the only checks at sizes that reach the default kernels of real models.
    yield from timings.defaults()
    yield from runtime.sanitized_ops(session.open_context)
    yield from samples.first(composed, "float32")
    yield from hard_values(composed, "float32")
    yield from samples.others(with_kernels)
    yield from samples.aligned()
    yield from samples.first(composed, "float16")
    yield from hard_values(composed, "float16")
    yield from samples.others(composed)
    for devices in (own, "any"), (other,):
        yield from samples.variants("float32", *devices)
        yield from samples.variants("float16", *devices)
    yield from timings.variants(own, "any")
    yield from timings.variants(other)
