"""A formula is a small graph of rules. An op is one with a single rule, and fusion joins two."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...dtypes import BOOL, FLOAT16, FLOAT32, INT32, UINT32
from ...runtime.capture.launchers import Plain
from .rules import RULES, Rule

# The type in which a tensor's elements are computed.
TYPES = {BOOL: "bool", INT32: "i32", UINT32: "u32", FLOAT32: "f32", FLOAT16: "f32"}
INPUT = "input"


class Node(NamedTuple):
    """A rule applied to earlier nodes, or the formula's next input."""

    op: str
    type: str
    arguments: tuple[int, ...] = ()
    # If set, the node is the rule's gradient in that argument, and has these `arguments`: those
    # that the gradient mentions of a, b, c, y and dy.
    gradient: int | None = None

    @property
    def rule(self) -> Rule:
        rule = RULES[self.op]
        assert isinstance(rule, Rule)
        return rule


@dataclass(frozen=True)
class Formula(Plain):
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    _hash: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_hash", hash((self.nodes, self.outputs)))

    def __hash__(self) -> int:
        return self._hash

    @property
    def input_types(self) -> list[str]:
        return [node.type for node in self.nodes if node.op == INPUT]

    @property
    def is_identity(self) -> bool:
        return len(self.nodes) == len(self.outputs) == 1


class Graph:
    """A formula in the making. Equal nodes are made once. A `source` is any key for an input."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._sources: dict[int, Any] = {}
        self._known: dict[Hashable, int] = {}

    def input(self, source: Hashable, of: str) -> int:
        number = self._intern((source, of), Node(INPUT, of))
        self._sources[number] = source
        return number

    def add(self, op: str, of: str, *arguments: int, gradient: int | None = None) -> int:
        node = Node(op, of, arguments, gradient)
        return self._intern(node, node)

    def converted(self, node: int, to: str) -> int:
        return node if self.nodes[node].type == to else self.add(f"_{to}", to, node)

    def insert(self, formula: Formula, inputs: Sequence[int]) -> list[int]:
        """Add a formula, with these nodes for its inputs. Returns where each of its nodes went."""
        placed: list[int] = []
        given = iter(inputs)
        for op, of, arguments, gradient in formula.nodes:
            if op == INPUT:
                placed.append(self.converted(next(given), of))
            else:
                placed.append(self.add(op, of, *(placed[n] for n in arguments), gradient=gradient))
        return placed

    def finish(self, outputs: Sequence[int]) -> tuple[Formula, list[Any]]:
        """The formula of only the nodes that `outputs` need, and the sources of its inputs."""
        needed = set(outputs)
        for number in reversed(range(len(self.nodes))):
            if number in needed:
                needed.update(self.nodes[number].arguments)
        placed = {old: new for new, old in enumerate(sorted(needed))}
        nodes = tuple(
            node._replace(arguments=tuple(placed[n] for n in node.arguments))
            for node in map(self.nodes.__getitem__, placed)
        )
        sources = [self._sources[number] for number in placed if number in self._sources]
        return Formula(nodes, tuple(placed[n] for n in outputs)), sources

    def _intern(self, key: Hashable, node: Node) -> int:
        if key not in self._known:
            self._known[key] = len(self.nodes)
            self.nodes.append(node)
        return self._known[key]


def copy_of(formula: Formula) -> tuple[Graph, list[int]]:
    """A graph that holds the formula, with its inputs' positions as their sources."""
    graph = Graph()
    inputs = [graph.input(position, of) for position, of in enumerate(formula.input_types)]
    return graph, graph.insert(formula, inputs)
