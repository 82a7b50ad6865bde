"""A formula that another kernel applies to its results, before they leave its registers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...runtime.traits import Traits
from ..operands import Scalar
from ..views import View
from .code import Code, spelled
from .formula import Formula


class Tail(NamedTuple):
    """No output may share memory with an input, or with the kernel's other operands."""

    formula: Formula
    inputs: Sequence[View | Scalar | None]  # None stands for the kernel's result
    # For the formula's outputs after the first, which takes the result's place.
    others: Sequence[View] = ()

    @property
    def views(self) -> dict[str, View]:
        inputs = {f"tail_in{n}": x for n, x in enumerate(self.inputs) if isinstance(x, View)}
        return inputs | {f"tail_out{n}": x for n, x in enumerate(self.others, 1)}

    @property
    def scalars(self) -> dict[str, Scalar]:
        return {
            f"tail_in{n}": x
            for n, x in enumerate(self.inputs)
            if x is not None and not isinstance(x, View)
        }

    def reshaped(self, reshape: Callable[[View], View]) -> "Tail":
        inputs = [reshape(x) if isinstance(x, View) else x for x in self.inputs]
        return Tail(self.formula, inputs, list(map(reshape, self.others)))

    def code(self, traits: Traits, declared: Code | None = None) -> Code:
        """It reads `value`, and a vec4 for each operand whose name starts with "tail_in"."""
        names = ["value" if x is None else f"tail_in{n}" for n, x in enumerate(self.inputs)]
        return spelled(self.formula, names, traits, declared)
