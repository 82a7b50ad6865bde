"""Device memory: a pool of buffers, and the count of bytes that tensors hold."""

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from heapq import heappop, heappush
from typing import TypeVar
from weakref import WeakValueDictionary

from ..backends.interface import Buffer, Free, TextureLayout
from ..errors import LimitError, no_host_memory
from ..wgsl.layout import round_up
from .capture.trace import TRACE
from .queue import Queue
from .storage import Storage

T = TypeVar("T")

_SMALLEST_BUFFER = 256
_POOL_FLOOR = 512 << 20


class Memory:
    """Bytes held by a context's tensors: `used` now, and `peak` at the most."""

    def __init__(self, queue: Queue, limits: Mapping[str, int]) -> None:
        self._queue = queue
        self._limits = limits
        self._used = self._peak = self._idle_bytes = self._freed_bytes = 0
        self._returns: deque[tuple[Buffer, int, int]] = deque()
        # By capacity, least recently returned first. Each is a heap, so a loop gets the same
        # buffers in every round, whatever order it drops them in, and finds its bind groups again.
        self._idle: dict[int, list[tuple[int, Buffer]]] = {}
        # For each buffer that the application holds too: its tensors' storage, and the one whose
        # end lets go of it. They differ only for the results of a recording.
        self._shared: WeakValueDictionary[Buffer, Storage] = WeakValueDictionary()
        self._shared_owners: WeakValueDictionary[Buffer, Storage] = WeakValueDictionary()

    @property
    def used(self) -> int:
        # Without the lock, which a forked child could never get.
        return self._used - sum([size for _, size, _ in self._returns.copy()])

    @property
    def peak(self) -> int:
        return self._peak

    def __repr__(self) -> str:
        return f"Memory(used={self.used}, peak={self.peak})"

    def _allocate(self, size: int, *, temporary: bool = False) -> Storage:
        """A recording may give a `temporary` one's buffer to earlier work of its own."""
        if TRACE.get() is not None and (trace := self._queue.trace()):
            capacity = _capacity(size, self._limits["max-buffer-size"])
            if storage := trace.allocate(size, capacity, temporary=temporary):
                return storage
        return self._take(size)

    def _take(self, size: int) -> Storage:
        """Real memory, whatever is being traced."""
        capacity, queue = _capacity(size, self._limits["max-buffer-size"]), self._queue
        queue.check_open()
        with queue.lock:
            # Commands run in order, so a buffer can be reused while its old work is still queued.
            returns = self._returns
            if len(returns) == 1 and returns[0][2] == capacity:
                buffer, freed, _ = returns.popleft()
                self._used -= freed
            else:
                self._take_returns()
                idle = capacity in self._idle
                buffer = self._take_idle(capacity) if idle else self._create(capacity)
            self._used = used = self._used + size
            if used > self._peak:
                self._peak = used
            return Storage(buffer, size, capacity, returns)

    def _allocate_texture(self, layout: TextureLayout, size: int) -> Storage:
        trace = self._queue.trace()
        return trace.allocate_texture(layout, size) if trace else self._take_texture(layout, size)

    def _take_texture(self, layout: TextureLayout, size: int) -> Storage:
        with self._queue.held():
            self._take_returns()
            if self._freed_bytes > _POOL_FLOOR // 4:  # They are released only as their batch ends.
                self._queue.drain()
                self._freed_bytes = 0
            texture = self._making_room(self._queue.device.create_texture, layout)
            self._used += size
            self._peak = max(self._peak, self._used)
            return Storage(texture, size, 0, self._returns, layout=layout)

    def _release_surplus(self) -> None:
        with self._queue.lock:
            self._take_returns()
            self._shrink_pool(max(_POOL_FLOOR, 2 * self._used))

    def _create(self, capacity: int) -> Buffer:
        self._queue.check_open()  # Another thread may have closed it while this one waited.
        # Idle buffers of other sizes may not push the total far past what tensors ever needed.
        self._shrink_pool(max(_POOL_FLOOR // 4, self._peak * 5 // 4 - self._used - capacity))
        return self._making_room(self._queue.device.create_buffer, capacity)

    def _making_room(self, allocating: Callable[..., T], *arguments: object) -> T:
        """Call it, and if the device or the host is full, empty the pool and call it again."""
        with suppress(LimitError, MemoryError):
            return allocating(*arguments)
        try:
            with self._queue.held():
                self._take_returns()
                self._shrink_pool(0)
                self._queue.drain()
                return allocating(*arguments)
        except MemoryError as error:
            raise no_host_memory("this call", error) from None

    # Ctrl-C anywhere in these three may strand a buffer, but never leaves an empty list.

    def _take_returns(self) -> None:
        while self._returns:
            buffer, size, capacity = self._returns.popleft()
            self._used -= size
            if not capacity:  # A texture, or a buffer that the application has seen.
                self._freed_bytes += size
                self._queue.append(Free(buffer))
                continue
            self._idle_bytes += capacity
            idle = self._idle.pop(capacity, [])
            heappush(idle, (id(buffer), buffer))
            self._idle[capacity] = idle

    def _take_idle(self, capacity: int) -> Buffer:
        idle = self._idle[capacity]
        if len(idle) == 1:
            del self._idle[capacity]
        self._idle_bytes -= capacity
        return heappop(idle)[1]

    def _shrink_pool(self, most: int) -> None:
        while self._idle and self._idle_bytes > most:
            self._queue.append(Free(self._take_idle(next(iter(self._idle)))))


@lru_cache(4096)
def _capacity(size: int, limit: int) -> int:
    largest = limit // 16 * 16
    if size > largest:
        raise LimitError(
            f"a tensor of {size:,} bytes exceeds max-buffer-size, {largest:,}; "
            "split it into several tensors"
        )
    # Sixteen sizes to each doubling: near sizes share buffers and waste at most 6%.
    step = max(_SMALLEST_BUFFER, 1 << max(size.bit_length() - 5, 0))
    return min(round_up(max(size, 1), step), largest)
