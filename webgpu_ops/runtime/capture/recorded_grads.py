"""Keep tensors' `grad` right across replays, which run none of the Python that reads or sets it."""

from collections.abc import Callable, Container, Mapping

from ...backends.interface import Buffer
from ...errors import ArgumentError
from ..storage import Storage
from ..tensor import Tensor


class RecordedGrads:
    def __init__(self) -> None:
        # Each leaf whose grad the block touched, and what that grad was at the end.
        self._left: dict[Tensor, Tensor | None] = {}
        self.trained: set[Tensor] = set()  # the leaves that a backward pass reached
        # Grads from before the block that it looked at, and those that it added to.
        self._inputs: dict[Tensor, Tensor] = {}
        self._totals: dict[Tensor, Tensor] = {}

    def note_use(self, leaf: Tensor) -> None:
        if leaf not in self._left and leaf._grad is not None:
            self._inputs[leaf] = leaf._grad
        self.note_change(leaf)

    def note_change(self, leaf: Tensor) -> None:
        self._left[leaf] = None

    def note_backward(
        self, found: Mapping[Tensor, Tensor | None], made: Callable[[Storage], bool]
    ) -> None:
        """`made` tells whether the block itself made a tensor."""
        self.trained.update(found)
        for leaf, earlier in found.items():
            self.note_change(leaf)
            if earlier is not None and not made(earlier._storage):
                # The sum goes back where it came from, so that each replay adds to the last.
                earlier._assign(leaf._grad)
                self._totals[leaf] = leaf._grad = earlier

    def note_end(self, held: Container[Buffer]) -> None:
        self._left = {leaf: leaf._grad for leaf in self._left}
        self._inputs = {
            leaf: grad
            for leaf, grad in self._inputs.items()
            if grad._storage.buffer in held and leaf not in self._totals
        }

    def check(self) -> None:
        if not all(leaf._requires_grad for leaf in self.trained):
            raise ArgumentError(
                "replay: the block finds the gradient of a tensor whose requires_grad is now "
                "False; record it again"
            )
        if any(leaf._grad is None for leaf in self._inputs):
            raise ArgumentError(
                "replay: the block uses a grad that is now None; run backward first"
            )

    def restore(self) -> None:
        """Put present grads where the block reads them, and give leaves the ones that it writes."""
        for leaf, grad in (self._inputs | self._totals).items():
            if leaf._grad is not grad:
                grad._assign(leaf._grad)
        for leaf, left in self._left.items():
            leaf._grad = left
