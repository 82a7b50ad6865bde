"""The Jinja environment of every template: its rules for line ends, and its limits."""

import re
from collections.abc import Iterable, Mapping, Sized
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import islice
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.ext import Extension
from jinja2.runtime import Context, Macro
from jinja2.sandbox import SandboxedEnvironment

MOST_CHARACTERS = 4_000_000
_MOST_ITERATIONS = 1_000_000
_MOST_CALLS = 100_000
_MOST_BITS = 10_000

LINE_END = re.compile(r"\r\n|\r|\n")
# A tag that is left open takes the rest of the line, or the search would start again at each.
_TAG = re.compile(r"\{%.*?(%\}|$)|\{#.*?(#\}|$)")
_RAW = re.compile(r"\{%[-+]?\s*raw\s*%\}$")  # keeps its line end, and takes no `+`


@dataclass
class _Spent:
    iterations: int = 0
    calls: int = 0


_SPENT: ContextVar[_Spent] = ContextVar("spent")


class _KeepLineEnds(Extension):
    """Drop only lines that hold nothing but tags.

    `trim_blocks` also joins a line that merely ends in a tag to the next, which would pull code
    into a `//` comment.
    """

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        _check_length(len(source))
        text = "\n".join(map(self._protect, LINE_END.split(source)))
        # Jinja drops a file's last line end, which would do the same after an include.
        return text if filename == name else text.removesuffix("\n") + "\n\n"

    @staticmethod
    def _protect(line: str) -> str:
        if not line.endswith(("%}", "#}")) or line[-3:-2] in "+-" or _RAW.search(line):
            return line
        text = _TAG.sub("", line).strip()
        return f"{line[:-2]}+{line[-2:]}" if text and not text.endswith(line[-2:]) else line


class _Metered(CodeGenerator):
    """Jinja's sandbox has no hook for loops or for `~`. This also notes what a template names."""

    environment: "Sandbox"

    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:
        if self.name not in self.environment.compiled:
            self.environment.files_named.update(filter(None, meta.find_referenced_templates(node)))
        self.environment.compiled.add(self.name)
        super().visit_Template(node, frame)

    def enter_frame(self, frame: Frame) -> None:
        loads = frame.symbols.loads.values()
        self.environment.names_read.update(name for how, name in loads if how == "resolve" and name)
        super().enter_frame(frame)

    def visit_For(self, node: nodes.For, frame: Frame) -> None:
        node.iter = nodes.Call(nodes.EnvironmentAttribute("counted"), [node.iter], [], None, None)
        super().visit_For(node, frame)

    def visit_Concat(self, node: nodes.Concat, frame: Frame) -> None:
        self.write("environment.concat((")
        super().visit_Concat(node, frame)
        self.write(",))")


class Sandbox(SandboxedEnvironment):
    """Stops a runaway template early. It guards against mistakes, not against malice."""

    code_generator_class = _Metered
    intercepted_binops = frozenset(("+", "*", "**"))

    def __init__(self, loader: jinja2.BaseLoader, *extensions: type[Extension]) -> None:
        super().__init__(
            loader=loader,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_KeepLineEnds, *extensions],
        )
        self.compiled: set[str | None] = set()
        self.files_named: set[str] = set()
        self.names_read: set[str] = set()

    def render(self, name: str, values: Mapping[str, Any]) -> str:
        token = _SPENT.set(_Spent())
        try:
            return self.get_template(name).render(values)
        finally:
            _SPENT.reset(token)

    @staticmethod
    def concat(pieces: Iterable[str]) -> str:
        """Jinja joins all output with this, a macro's too."""
        kept, length = [], 0
        for piece in pieces:
            if (length := length + len(piece)) > MOST_CHARACTERS:
                _check_length(length)
            kept.append(piece)
        return "".join(kept)

    @staticmethod
    def counted(items: Iterable[Any]) -> list[Any]:
        taken, spent = list(islice(items, _MOST_ITERATIONS + 1)), _SPENT.get()
        spent.iterations += len(taken)
        if spent.iterations > _MOST_ITERATIONS:
            raise OverflowError(f"a template's loops can take {_MOST_ITERATIONS:,} turns in all")
        return taken

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        if isinstance(function, Macro):
            _count_call()
        return super().call(context, function, *arguments, **named)

    def join_path(self, template: str, parent: str) -> str:
        """Jinja calls this for each include and import."""
        _count_call()
        return template

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = (left.bit_length() - 1) * right if operator == "**" else left.bit_length()
            if bits > _MOST_BITS and abs(left) > 1:
                raise OverflowError(f"a template's integers can have {_MOST_BITS:,} bits")
        elif operator == "*":
            for items, times in (left, right), (right, left):
                if isinstance(items, str | list | tuple) and isinstance(times, int):
                    _check_length(len(items) * times)
        elif isinstance(left, str | list | tuple) and isinstance(right, Sized):
            _check_length(len(left) + len(right))
        return self.binop_table[operator](left, right)


def _count_call() -> None:
    spent = _SPENT.get()
    spent.calls += 1
    if spent.calls > _MOST_CALLS:
        raise OverflowError(f"a template can use macros and includes {_MOST_CALLS:,} times in all")


def _check_length(length: int) -> None:
    if length > MOST_CHARACTERS:
        raise OverflowError(
            f"a template, and what it renders, can have {MOST_CHARACTERS:,} characters"
        )
