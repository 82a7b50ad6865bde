"""Follow a pointer or a reference back to its variable."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..syntax.expressions import Expression
from ..syntax.tokens import Edit, Tokens

LOCAL_SPACES = ("function", "private")
# The sanitizer takes this prefix off the names that it quotes.
ADDED_PREFIX = re.compile(r"\bwo_(copy)?\d+_")


class Step(NamedTuple):
    """A member's name, or else an index of the type `scalar`."""

    member: str = ""
    scalar: str = ""


@dataclass(frozen=True)
class Shape:
    """All of a path that a function can be specialized for."""

    variable: str
    space: str
    # The type of a pointer to the variable. None if it is a module's, and so needs no passing.
    pointer: str | None
    steps: tuple[Step, ...] = ()

    @property
    def can_be_passed(self) -> bool:
        return not self.steps and self.space in LOCAL_SPACES

    def parameters(self, number: int) -> dict[str, str]:
        """What takes a pointer's place: the variable or a spare number, and the indices."""
        scalars = (step.scalar for step in self.steps if step.scalar)
        indices = {f"wo_{number}{at:03}_index": scalar for at, scalar in enumerate(scalars)}
        return {f"wo_{number}_{self.variable}": self.pointer or "i32", **indices}

    def reference(self, names: Sequence[str]) -> str:
        """The place, given the names of its `parameters`."""
        indices = iter(names[1:])
        steps = (f".{step.member}" if step.member else f"[{next(indices)}]" for step in self.steps)
        return (f"(*{names[0]})" if self.pointer else self.variable) + "".join(steps)


@dataclass(frozen=True)
class Path:
    shape: Shape
    # The arguments for the shape's parameters: those that have names, then the other indices.
    named: tuple[str, ...]
    indices: tuple[tuple[Expression, str], ...] = ()
    # These declare the names. They are applied only if the path is passed on.
    needs: tuple[Edit, ...] = ()

    def then(self, step: Step, index: Expression | None = None) -> "Path":
        shape = replace(self.shape, steps=(*self.shape.steps, step))
        indices = (*self.indices, (index, step.scalar)) if index else self.indices
        return replace(self, shape=shape, indices=indices)

    def around_indices(self, tokens: Tokens, texts: Sequence[str]) -> list[Edit]:
        """Replace what lies before, between and after the indices, which keep their own edits."""
        inner = (at for x, _ in self.indices for at in (x.tokens[0].start, x.tokens[-1].end))
        edges = [tokens[0].start, *inner, tokens[-1].end]
        return list(zip(edges[::2], edges[1::2], texts, strict=True))

    def as_arguments(self, tokens: Tokens, before: str = "", after: str = "") -> list[Edit]:
        texts = [before + ", ".join(self.named)]
        for _, scalar in self.indices:
            texts[-1] += f", {scalar}("
            texts.append(")")
        texts[-1] += after
        return [*self.needs, *self.around_indices(tokens, texts)]
