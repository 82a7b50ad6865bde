"""Tensors whose buffers the application also uses, through wgpu-py."""

import math
from collections import deque
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from ..backends.interface import Adapter, Buffer, Range, SharedBuffers, SharingDevice
from ..dtypes import DType, stored_as
from ..errors import ArgumentError
from ..wgsl.layout import round_up
from .records import element_type, type_name
from .sizes import refuse_sizes
from .storage import Placeholder, Storage

if TYPE_CHECKING:
    from .context import DeviceContext
    from .tensor import Tensor


class _Unpooled(deque[tuple[Buffer, int, int]]):
    """Takes a dropped storage's note, and passes it on as one for memory that is not reused."""

    def __init__(self, returns: deque[tuple[Buffer, int, int]], counted: int) -> None:
        self._returns, self._counted = returns, counted

    def append(self, note: tuple[Buffer, int, int]) -> None:
        self._returns.append((note[0], self._counted, 0))


def adapter_of(device: object) -> Adapter:
    from ..backends import native

    return native.borrowed_adapter(device)


def borrowed(
    context: "DeviceContext", buffer: object, shape: tuple[int, ...], dtype: DTypeLike
) -> tuple[Storage, tuple[int, ...], DType]:
    """A tensor's parts. All on one buffer have one storage, so they overlap as spans do."""
    refuse_sizes("from_buffer", shape)
    memory, element = context._memory, element_type(dtype)
    with context._queue.held():
        shared = _shared_buffers(context, "from_buffer")
        handle = shared.identify(buffer)
        storage, owner = memory._shared.get(handle), memory._shared_owners.get(handle)
        if storage is None:
            if owner is None:
                memory._take_returns()  # An earlier storage of this buffer must be let go first.
                handle, _, size = shared.borrow(buffer)
                storage = Storage(handle, size, round_up(size, 16), _Unpooled(memory._returns, 0))
                memory._shared_owners[handle] = storage
            else:
                size = shared.lend(owner.buffer, owner.size).size
                storage = Storage(owner.buffer, size, owner.capacity, lender=owner)
            if context._sanitizer:
                context._queue.forget(storage, element)
            _note_shared(context, storage)
    if (needed := math.prod(shape) * stored_as(element).itemsize) > round_up(storage.size, 4):
        raise ArgumentError(
            f"buffer has {storage.size:,} bytes in whole words, but {type_name(element)} of shape "
            f"{shape} needs {needed:,}"
        )
    return storage, shape, element


def lent_buffer(tensor: "Tensor") -> Any:
    context, storage = tensor._context, tensor._storage
    if type(storage.buffer) is Placeholder:
        raise ArgumentError("wgpu_buffer: a tensor inside a compiled function has no buffer yet")
    if start := tensor._offset * tensor._itemsize:
        raise ArgumentError(
            f"wgpu_buffer: this span starts at byte {start:,} of its buffer; take the whole "
            "tensor's, and bind it at that offset"
        )
    memory = context._memory
    with context._queue.held():
        shared = _shared_buffers(context, "wgpu_buffer")
        context.submit()
        if storage.buffer not in memory._shared_owners:
            owner = storage
            while owner.lender:  # A recording must not reuse it either.
                owner._returns, owner = deque(maxlen=0), owner.lender
            owner._returns = _Unpooled(memory._returns, owner.size)
            buffer = shared.lend(storage.buffer, round_up(storage.size, 4))
            memory._shared_owners[storage.buffer] = owner
            _note_shared(context, storage)
            return buffer
        return shared.lend(storage.buffer, storage.size)


def _shared_buffers(context: "DeviceContext", action: str) -> SharedBuffers:
    queue = context._queue
    if queue.shared is None:
        if not isinstance(queue.device, SharingDevice):
            raise ArgumentError(
                f"{action} needs the wgpu backend; this context's buffers are in "
                f"{context.adapter.backend}"
            )
        queue.shared = queue.device.share()
    return queue.shared


def _note_shared(context: "DeviceContext", storage: Storage) -> None:
    context._memory._shared[storage.buffer] = storage
    if context._sanitizer:  # It cannot see what the application writes.
        context._sanitizer.queue.provide(Range(storage.buffer, 0, storage.size))
