"""Skip an op's checks and views when it is called again on the same kinds of arguments."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec

from ..autograd.engine import wants_gradient
from ..dtypes import DType
from ..kernels.views import Shape
from ..runtime.capture.launchers import PLAIN_TYPES, plan_on_stand_ins
from ..runtime.capture.plans import Plan
from ..runtime.capture.trace import TRACE, Trace
from ..runtime.sizes import IN_USE
from ..runtime.storage import Placeholder, Storage
from ..runtime.tensor import Tensor

P = ParamSpec("P")


class _Known(NamedTuple):
    plan: Plan
    shape: Shape
    dtype: DType


def shortcut(op: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """For an op that only launches kernels, and gives one new tensor.

    The second such call is traced, so that sizes which are seen once pay nothing.
    """

    @functools.wraps(op)
    def call(*arguments: P.args, **named: P.kwargs) -> Tensor:
        if IN_USE or TRACE.get() is not None:
            return op(*arguments, **named)
        key: list[Any] = [op, *named]
        storages: list[Storage] = []
        context = None
        for x in (*arguments, *named.values()) if named else arguments:
            if type(x) is Tensor and (context is None or x._context is context):
                if x._requires_grad and wants_gradient(x):
                    return op(*arguments, **named)
                context, storage = x._context, x._storage
                # The last part tells which arguments share memory.
                shared = [each.buffer is storage.buffer for each in storages]
                key += x._shape, x._dtype, x._offset, storage.size, *shared
                storages.append(storage)
            elif type(x) in PLAIN_TYPES:  # A float would make a plan for each value.
                key += type(x), x
            else:
                return op(*arguments, **named)
        if context is None or context._instrumenter:
            return op(*arguments, **named)
        if not (entry := context._plans.entry(tuple(key))):
            y = op(*arguments, **named)
            entry[:] = [None]
            return y
        if (known := entry[0]) is None:
            trace = Trace(context._queue)
            y = trace.around(op, *arguments, **named)
            if type(y._storage.buffer) is not Placeholder or y._offset:
                return op(*arguments, **named)
            plan = plan_on_stand_ins(context, trace.steps, [*storages, y._storage], [])
            known = entry[0] = _Known(plan, y._shape, y._dtype)
        y = context._empty(known.shape, known.dtype)
        storages.append(y._storage)
        known.plan.run(storages)
        return y

    return call
