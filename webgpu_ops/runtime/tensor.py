"""A typed, contiguous array in device memory."""

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..backends.interface import Range
from ..dtypes import BOOL, Array, DType, stored_as
from ..errors import ArgumentError, Error
from ..wgsl.layout import round_up
from .capture.trace import TRACING, refuse_placeholders
from .capture.watch import note_flip
from .dims import Dims, dims, plain
from .operators import Operators
from .readback import Readback
from .records import element_type, host_elements, type_name
from .sharing import lent_buffer
from .sizes import refuse_sizes, same
from .slices import UNREAD, note_reads, note_write
from .storage import Part, Storage
from .uploads import upload

if TYPE_CHECKING:
    from .context import DeviceContext

_SHOWN_ELEMENTS = 1000


class Tensor(Operators):
    """Made by `Context.tensor`, `empty`, `zeros` and `full`, or by an op. Freed when dropped."""

    __slots__ = (
        "__weakref__",
        "_context",
        "_dims",
        "_dtype",
        "_grad",
        "_is_slice",
        "_offset",
        "_origin",
        "_requires_grad",
        "_shape",
        "_storage",
    )

    def __init__(
        self,
        context: "DeviceContext",
        storage: Storage,
        shape: tuple[int, ...],
        dtype: DType,
        offset: int = 0,
    ) -> None:
        self._context = context
        self._storage = storage
        # As users see it, which may be with Sizes, and as plain numbers.
        self._dims = shape
        self._shape = plain(shape) if type(shape) is Dims else shape
        self._dtype = dtype
        self._offset = offset  # in elements; a span may start and end anywhere in its storage
        self._is_slice = False
        self._requires_grad = False
        self._grad: Tensor | None = None
        self._origin: Any = None  # set by autograd: the op that made this tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self._dims

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def size(self) -> int:
        return math.prod(self._dims)

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def requires_grad(self) -> bool:
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if not isinstance(wanted, int | np.bool_ | None):
            raise ArgumentError(f"requires_grad must be True or False, not {type(wanted).__name__}")
        if wanted and self._dtype.kind != "f":
            raise ArgumentError(f"requires_grad needs a float tensor, not {self._dtype}")
        if not wanted and self._origin is not None:
            raise ArgumentError("requires_grad cannot be cleared on an op's result; use detach()")
        if self._requires_grad != bool(wanted):
            note_flip(self, self._storage)
        self._requires_grad = bool(wanted)

    @property
    def grad(self) -> "Tensor | None":
        """The gradient that `backward` has accumulated. Assign `None` to clear it."""
        if trace := self._context._queue.trace():
            return trace.grad_of(self)
        return self._grad

    @grad.setter
    def grad(self, gradient: "Tensor | None") -> None:
        if gradient is not None:
            self._check_matches(gradient, "grad")
        if trace := self._context._queue.trace():
            trace.set_grad(self, gradient)
        else:
            self._grad = gradient

    def detach(self) -> "Tensor":
        """A tensor that shares this one's memory and takes no part in gradients."""
        return self._reshaped(self._dims)

    def span(self, start: int, stop: int) -> "Tensor":
        """Rows `start` to `stop` of the first axis, in this tensor's own memory, like `detach`."""
        if not self._shape:
            raise ArgumentError("span: a scalar tensor has no rows")
        refuse_sizes("span", (self._dims, start, stop))
        try:
            first, end = operator.index(start), operator.index(stop)
        except TypeError:
            raise ArgumentError(
                f"span: start and stop must be integers, not {start!r} and {stop!r}"
            ) from None
        if not 0 <= first <= end <= self._shape[0]:
            raise ArgumentError(
                f"span: {first} to {end} is not a range of the {self._shape[0]} rows"
            )
        offset = self._offset + first * math.prod(self._shape[1:])
        return Tensor(
            self._context, self._storage, (end - first, *self._shape[1:]), self._dtype, offset
        )

    def view(self, dtype: DTypeLike) -> "Tensor":
        """The same bytes as another type, like `detach`. As in NumPy, the last axis may change."""
        wanted, shape = element_type(dtype), self._dims
        if wanted != self._dtype and BOOL in (wanted, self._dtype):
            raise ArgumentError("view: a bool takes four bytes here, unlike in NumPy; use cast")
        offset, misplaced = divmod(self._offset * self._itemsize, stored_as(wanted).itemsize)
        if wanted.itemsize != self._dtype.itemsize:
            row = shape[-1] * self._itemsize if shape else 1
            width = row // wanted.itemsize
            if not same(width * wanted.itemsize, row) or misplaced:
                raise ArgumentError(
                    f"view: the rows of {type_name(self._dtype)} of shape {shape} do not start "
                    f"and end on whole elements of {type_name(wanted)}"
                )
            shape = dims((*shape[:-1], width))
        return Tensor(self._context, self._storage, shape, wanted, offset)

    @property
    def wgpu_buffer(self) -> Any:
        """Its `wgpu.GPUBuffer`, which then never returns to the pool. Submits queued work."""
        return lent_buffer(self)

    def read(self) -> Readback[Array]:
        """A future for the contents as they are now. Call its `result()`, or await it."""
        return self._read()

    def numpy(self) -> Array:
        """Wait for queued work and copy the contents to the host."""
        return self.read().result()

    def item(self) -> Any:
        """The one element, as a Python number."""
        if self._count != 1:
            raise ArgumentError(f"a tensor of shape {self._shape} is not a single value")
        return self.numpy().item()

    def write(self, array: ArrayLike) -> None:
        """Replace the contents, after all work that is already queued.

        A tensor or a texture of the same context and type is copied on the device.
        """
        self._context._memory._making_room(self._write, array)

    def _write(self, array: ArrayLike) -> None:
        if hasattr(array, "_to_write_to"):  # A texture, whose module imports this one.
            array = array._to_write_to(self)
        values: Any = array
        near = isinstance(array, Tensor) and array._context is self._context
        if not near or values.dtype != self._dtype:
            values = host_elements(array, self._dtype, "array")
        queue, storage = self._context._queue, self._storage
        if queue.trace() and not isinstance(values, Tensor):
            refuse_sizes("write: an array's values in a recording", self._dims)
        if values.shape != self._dims:
            raise ArgumentError(f"array has shape {values.shape}, but the tensor has {self._dims}")
        queue.check_open()
        if not isinstance(values, Tensor) and not self._is_span:
            stored = values.astype(stored_as(self._dtype), copy=False)
            upload(queue, storage, stored.reshape(-1).view(np.uint8))
            return
        source = values if isinstance(values, Tensor) else self._context.tensor(values)
        if storage.sized and queue.trace():  # An export repeats such a copy at any size.
            storage.version += 1
        elif self._count:
            storage.note_write(None if self._is_span else 0)
        self._assign(source)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError("copy=False is impossible: a tensor lives on the device")
        return self._context._memory._making_room(np.asarray, self.numpy(), dtype)

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("a scalar tensor has no length")
        refuse_sizes("len() or a loop over a tensor", self._dims[0])
        return self._shape[0]

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __reduce__(self) -> Any:
        raise ArgumentError("a Tensor cannot be pickled or copied; use its numpy()")

    def __repr__(self) -> str:
        parts = [f"shape={self._dims}", f"dtype={type_name(self._dtype)}"]
        if self._requires_grad:
            parts.append("requires_grad=True")
        if self._count <= _SHOWN_ELEMENTS:
            try:
                values = self.read()._peek()
                parts.insert(0, np.array2string(values, separator=", ", prefix="Tensor("))
            except Error as error:
                parts.insert(0, f"<{error}>")
        return f"Tensor({', '.join(parts)})"

    @property
    def _count(self) -> int:
        """`size`, as a plain number."""
        return math.prod(self._shape)

    @property
    def _itemsize(self) -> int:
        return stored_as(self._dtype).itemsize

    @property
    def _is_span(self) -> bool:
        return bool(self._offset) or self._count * self._itemsize != self._storage.size

    def _part(self) -> Part:
        """With the padding after a whole tensor."""
        if self._is_span:
            return Part(self._storage, self._offset * self._itemsize, self._count * self._itemsize)
        return Part(self._storage, 0, round_up(self._storage.size, 4))

    def _range(self) -> Range:
        """The whole words that hold it."""
        _, start, size = self._part()
        return Range(self._storage.buffer, start // 4 * 4, round_up(start % 4 + size, 4))

    def _read(self, *, unwritten_too: bool = False) -> Readback[Array]:
        context, shape, dtype, size = self._context, self._shape, self._dtype, self._count
        skipped = self._offset * self._itemsize % 4

        def decode(data: bytearray) -> Array:
            stored = np.frombuffer(data, stored_as(dtype), size, skipped if size else 0)
            return stored.astype(dtype, copy=False).reshape(shape)

        if TRACING and not context._queue.trace():
            refuse_placeholders([self._storage])
        if UNREAD:
            note_reads([self._storage])
        if not context._sanitizer or unwritten_too or not size:
            return context._read(self._range() if size else None, decode)
        if trace := context._queue.trace():
            trace.check_read()
        checked = context._sanitizer.queue
        if self._is_span or checked.marks[self._storage.buffer].dtype.itemsize != dtype.itemsize:
            # The marks know whole tensors, and the copy's kernel is checked.
            (copy := context._empty(shape, dtype))._assign(self)
            return copy._read()
        return context._read(self._range(), checked.guarded(self._storage, shape, decode))

    def _note_kernel_write(self, argument: str) -> None:
        """For a slice that is about to be bound as this argument of a user's kernel."""
        note_write(self._storage, argument)

    def _reshaped(self, shape: tuple[int, ...]) -> "Tensor":
        return Tensor(self._context, self._storage, shape, self._dtype, self._offset)

    def _in(self, storage: Storage, context: "DeviceContext | None" = None) -> "Tensor":
        """Its like in other memory of the same size."""
        return Tensor(context or self._context, storage, self._dims, self._dtype, self._offset)

    def _check_matches(self, other: object, name: str) -> None:
        if not isinstance(other, Tensor):
            raise ArgumentError(f"{name} must be a Tensor, not {type(other).__name__}")
        if other._context is not self._context:
            raise ArgumentError(f"{name} belongs to another Context")
        if (other._dims, other._dtype) != (self._dims, self._dtype):
            raise ArgumentError(
                f"{name} must be {self._dtype} of shape {self._dims}, "
                f"not {other._dtype} of shape {other._dims}"
            )
