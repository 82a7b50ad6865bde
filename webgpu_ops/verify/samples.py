"""Check every op on its reference's samples, and every variant on the samples that reach it."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from ..context import Context
from ..kernels.variants import FAMILIES
from ..reference import REFERENCES
from ..reference.record import Call
from .compare import check_op
from .session import Check, Unsuited
from .steering import Choice, steering

# What models are made of goes first.
_CORE = (
    *("matmul", "gelu", "softmax", "layer_norm", "sum", "attention", "linear", "add", "mul"),
    *("cross_entropy", "embedding", "rms_norm", "rope", "transpose", "lstm"),
)
# The calls that one family's variants share, and the least and most for each.
_CALLS_OF_A_FAMILY, _LEAST_CALLS, _MOST_CALLS = 40, 2, 8


def op_names() -> tuple[list[str], list[str]]:
    """The ops with kernels of their own, and the rest."""
    names = dict.fromkeys([*_CORE, *REFERENCES])
    own = [name for name in names if name in _CORE or REFERENCES[name].own_kernel]
    return own, [name for name in names if name not in own]


def _label(name: str, call: Call) -> str:
    return f"{name}({call!r:.80})"


class Samples:
    def __init__(self) -> None:
        # By variant and type, then by op: the calls that the variant has a plan for.
        self._calls: dict[tuple[Choice, str], dict[str, list[Call]]] = defaultdict(dict)
        self._families: dict[str, set[str]] = defaultdict(set)

    def first(self, names: list[str], dtype: str) -> Iterator[Check]:
        for name in names:
            yield self._check(name, REFERENCES[name].samples[0], dtype)

    def others(self, names: list[str]) -> Iterator[Check]:
        """Every op's second sample, then every op's third, and so on."""
        for index in range(1, max(len(each.samples) for each in REFERENCES.values())):
            for name in names:
                for call in REFERENCES[name].samples[index : index + 1]:
                    yield self._check(name, call, "float32")

    def aligned(self) -> Iterator[Check]:
        """Samples are mostly ragged, and some variants take only whole vectors."""
        for name, dtype in itertools.product(("gelu", "add"), ("float32", "float16")):
            yield self._check(name, REFERENCES[name].sized(8, 256), dtype)

    def variants(self, dtype: str, *devices: str) -> Iterator[Check]:
        """The small families first. They use what the checks above have learned."""
        for family in sorted(FAMILIES.values(), key=lambda each: len(each.variants)):
            count = min(max(_CALLS_OF_A_FAMILY // len(family.variants), _LEAST_CALLS), _MOST_CALLS)
            for variant in (each for each in family.variants if each.devices in devices):
                choice = Choice(family.name, variant.name)
                run = partial(self._force, choice, dtype, count if dtype == "float32" else 1)
                yield Check(f"variants in {dtype}", str(choice), run)

    def _check(self, name: str, call: Call, dtype: str) -> Check:
        return Check(f"ops in {dtype}", _label(name, call), partial(self._run, name, call, dtype))

    def _run(self, name: str, call: Call, dtype: str, context: Context) -> None:
        with steering(context) as survey:
            try:
                check_op(context, name, call, dtype)
            finally:  # Where the default fails, it is all the more useful to try the others.
                for choice in survey.able:
                    self._calls[choice, dtype].setdefault(name, []).append(call)
                    self._families[name].add(choice.family)

    def _force(self, choice: Choice, dtype: str, count: int, context: Context) -> None:
        by_op = self._calls[choice, dtype]
        if not by_op:
            raise Unsuited("on this adapter it takes none of the samples")
        # An op that uses fewer families has more to do with this one.
        names = sorted(by_op, key=lambda name: len(self._families[name]))
        rounds = itertools.zip_longest(*([(name, call) for call in by_op[name]] for name in names))
        for name, call in itertools.islice(filter(None, itertools.chain(*rounds)), count):
            with steering(context, choice):
                try:
                    check_op(context, name, call, dtype)
                except AssertionError as error:
                    raise AssertionError(f"{_label(name, call)}: {error}") from None
