"""Check what ops and users' kernels stand on: transfers, kernels, replay and the sanitizer."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from .. import ops
from ..compiler import compile
from ..context import Context
from ..errors import Error, SanitizerError
from ..optim import SGD
from ..reference import REFERENCES
from ..reference.record import Call, floats
from ..runtime.tensor import Tensor
from ..wgsl.template.render import SHADERS
from .compare import assert_close, check_function, check_op, require
from .session import Check, Unsuited

_TOTALS = SHADERS / "verify" / "totals.wgsl.j2"
_COUNT, _GROUPS = 1000, 16
_RATE = 0.1


def basics(open_context: Callable[..., Context]) -> Iterator[Check]:
    check = partial(Check, "runtime")
    yield check("upload and read back", _round_trip, vital=True)
    yield check("one addition", _addition, vital=True)
    yield check("a user's kernel", _totals)
    yield check("a user's kernel in f16", partial(_totals, dtype="float16"))
    yield check("a bad index is an error", _bad_index)
    yield check("replay of a training step", _replay)
    yield check("a compiled function", _compiled)
    yield check("a compiled training step", _compiled_step)
    yield Check("sanitizer", "a correct kernel", _sanitized(open_context, _totals))
    for bug, words in (("race", "race on 'partial'"), ("index", "out-of-bounds")):
        finds = partial(_expect, SanitizerError, words, partial(_totals, bug=bug))
        yield Check("sanitizer", f"a planted {bug}", _sanitized(open_context, finds))


def sanitized_ops(open_context: Callable[..., Context]) -> Iterator[Check]:
    for name in ("softmax", "embedding"):
        run = partial(check_op, name=name, call=REFERENCES[name].samples[0])
        yield Check("sanitizer", name, _sanitized(open_context, run))


def _sanitized(
    open_context: Callable[..., Context], run: Callable[[Context], None]
) -> Callable[[Context], None]:
    def sanitized(_: Context) -> None:
        with open_context(sanitize=True) as context:
            run(context)
            context.wait()

    return sanitized


def _round_trip(context: Context) -> None:
    for count in (1, 1 << 20):
        values = np.random.default_rng(count).integers(1, 1 << 32, count, "uint32")
        assert_close(context.tensor(values), values)


def _addition(context: Context) -> None:
    values = np.arange(_COUNT, dtype="float32")
    assert_close(context.tensor(values) + 0.5, values + 0.5, 0)


def _totals(context: Context, dtype: str = "float32", bug: str | None = None) -> None:
    if dtype == "float16" and "shader-f16" not in context.features:
        raise Unsuited("the adapter lacks shader-f16")
    kernel = context.kernel(_TOTALS, precision=f"f{dtype[-2:]}", bug=bug)
    # Small whole numbers, so that every result is exact.
    x = np.random.default_rng(0).integers(-9, 10, _COUNT)
    y, totals = context.empty(_COUNT, dtype), context.empty(_GROUPS)
    positives = context.zeros(1, "uint32")
    tensors = context.tensor(x, dtype), y, totals, positives
    kernel(*tensors, gain=3, offset=0.5, count=_COUNT, threads=_COUNT)
    assert_close(y, 3 * x + 0.5, 0)
    assert_close(totals, np.add.reduceat(x, range(0, _COUNT, 64)), 0)
    assert_close(positives, [(x > 0).sum()])


def _bad_index(context: Context) -> None:
    table, ids = context.zeros((5, 8)), context.tensor([1, 1 << 30])
    _expect(Error, str(1 << 30), lambda _: ops.embedding(table, ids).numpy(), context)


def _expect(
    kind: type[Error], words: str, run: Callable[[Context], object], context: Context
) -> None:
    try:
        run(context)
    except kind as error:
        require(words in str(error), f"the error should say {words!r}, but is: {error}")
    else:
        raise AssertionError("no error was raised")


def _replay(context: Context) -> None:
    def recorded(step: Callable[[Tensor], Tensor], x: Tensor) -> Callable[[], Tensor]:
        with context.record() as recording:
            loss = step(x)

        def again() -> Tensor:
            recording.replay()
            return loss

        return again

    _train(context, recorded)


def _compiled(context: Context) -> None:
    """A product with what follows it, then work on rows, all fused, and their gradients."""

    def layer(x: Any, w: Any, library: Any = ops) -> Any:
        y = library.tanh(x @ w + 0.5) * 3
        return library.exp(y - library.mean(y * y, -1, keepdims=True))

    fast, twin = compile(layer), partial(layer, library=np)
    for _ in range(2):
        check_function(context, fast, twin, Call(floats(37, 20, low=-1, high=1), floats(20, 67)))


def _compiled_step(context: Context) -> None:
    def compiled(step: Callable[[Tensor], Tensor], x: Tensor) -> Callable[[], Tensor]:
        again = partial(compile(step), x)
        again()
        return again

    _train(context, compiled)


def _train(
    context: Context,
    repeated: Callable[[Callable[[Tensor], Tensor], Tensor], Callable[[], Tensor]],
) -> None:
    """`repeated` takes one step, and gives a way to take the next on what x then holds."""
    random = np.random.default_rng(0)
    weight = random.uniform(-1, 1, (7, 5))
    # The first step's batch is zeros, which leave the weight as it is.
    w, x = context.tensor(weight, requires_grad=True), context.zeros((9, 7))
    optimizer = SGD({"w": w}, lr=_RATE)

    def step(x: Tensor) -> Tensor:
        loss = ops.mean(ops.tanh(x @ w) ** 2)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    again = repeated(step, x)
    for batch in random.uniform(-1, 1, (3, 9, 7)):
        x.write(batch)
        y = np.tanh(batch @ weight)
        weight -= _RATE * batch.T @ (2 * y * (1 - y * y) / y.size)
        assert_close(again(), np.mean(y * y))
        assert_close(w, weight)
