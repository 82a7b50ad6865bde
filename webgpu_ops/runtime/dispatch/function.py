"""Call one of a shader's helper functions from Python, for unit tests."""

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import ArgumentError
from ...wgsl.checks.instrument import functions_that_wait
from ...wgsl.handles import is_handle
from ...wgsl.interface import binding_numbers
from ...wgsl.layout import Type, spelling
from ...wgsl.rows import from_words, to_words, words_in
from ...wgsl.syntax.constants import Constants
from ...wgsl.syntax.declarations import Declaration, Function, Module
from ...wgsl.syntax.scopes import Scope
from ...wgsl.syntax.tokens import spell
from ...wgsl.syntax.type_rules import Pointer, plain, pointee
from ...wgsl.template.plain import Plain
from ...wgsl.template.render import Template
from .kernel import Kernel

if TYPE_CHECKING:
    from ..context import DeviceContext

_STAGES = {"compute", "vertex", "fragment"}
_WORKGROUP_SIZE = 64
_HANDLE = "wo_handle_"  # as in shaders/runtime/call.wgsl.j2


class ShaderFunction:
    """Made by `Shader.function`. Each row of its arguments is one call, in its own invocation."""

    def __init__(self, context: "DeviceContext", source: Plain, module: Module, name: str) -> None:
        helpers = [x for x, each in module.functions.items() if _STAGES.isdisjoint(each.attributes)]
        if name not in helpers:
            raise ArgumentError(f"name must be one of the functions {helpers}, not {name!r}")
        function, scope = module.functions[name], Scope(Constants(module, {}))
        self._context, self._name = context, name
        self._names = [each.name for each in function.parameters]
        # Each texture or sampler gets a binding, and serves all calls.
        self._handles = {x.name: spell(x.type) for x in function.parameters if is_handle(x, module)}
        self._parameters = {
            x.name: _type_of(x, function, module, scope)
            for x in function.parameters
            if x.name not in self._handles
        }
        result = plain(scope.resolve(function.result)) if function.result else None
        pointers = [
            x.name for x in function.parameters if isinstance(scope.resolve(x.type), Pointer)
        ]
        self._results = [result] * bool(result) + [self._parameters[each] for each in pointers]
        # Calls that shared a workgroup would share its memory and its barriers.
        reached = module.words_reached_from(name)
        shares = any(
            x.space == "workgroup" and x.name in reached for x in module.variables.values()
        )
        taken = binding_numbers(module)
        free = (number for number in itertools.count() if number not in taken)
        values = {
            "name": name,
            "names": self._names,
            "parameters": self._parameters,
            "handles": self._handles,
            "pointers": pointers,
            "result": result,
            "bindings": [*itertools.islice(free, 3 + len(self._handles))],
            "size": 1 if shares or name in functions_that_wait(module) else _WORKGROUP_SIZE,
            "spelling": spelling,
            "words_in": words_in,
        }
        caller = source.followed_by(
            f"<caller of {name}>", Template.built_in("runtime/call").render(values)
        )
        self._kernel = Kernel(
            context, caller, {}, entry_point="wo_call", name=f"{source.name}:{name}"
        )

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """Parameters go by position or by name; overrides and the function's bindings by name.

        Gives the result, and then the value behind each pointer parameter; several as a tuple.
        """
        try:
            rows, count = self._rows(arguments, named)
        except ArgumentError as error:
            raise ArgumentError(f"{self._kernel._name}: {error}") from None
        context, widths = self._context, [words_in(of) for of in self._results if of]
        given = context.tensor(rows if rows.size else np.zeros(1, "uint32"))
        found = context.zeros((count, sum(widths) or 1), "uint32")
        named |= {"wo_given": given, "wo_found": found, "wo_calls": count}
        try:
            self._kernel._call((), named, threads=count)
        except ArgumentError as error:
            # The caller's own bindings mean nothing to the user.
            message = str(error).replace(_HANDLE, "").partition("; the shader takes")[0]
            raise ArgumentError(message) from None
        columns = np.split(found.numpy(), np.cumsum(widths)[:-1], axis=1)
        results = [from_words(of, x) for of, x in zip(self._results, columns, strict=False) if of]
        return results[0] if len(results) == 1 else tuple(results) or None

    def _rows(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, int]:
        """The words of each call, and the count of calls. It leaves `named` for the kernel."""
        names = self._names
        if len(arguments) > len(names):
            raise ArgumentError(f"{len(arguments)} arrays were given for the parameters {names}")
        given = dict(zip(names, arguments, strict=False))
        for name in names[len(arguments) :]:
            if name not in named:
                raise ArgumentError(f"missing argument '{name}'")
            given[name] = named.pop(name)
        named |= {_HANDLE + name: given[name] for name in self._handles}
        columns = {name: to_words(of, given[name], name) for name, of in self._parameters.items()}
        counts = {name: len(words) for name, words in columns.items() if words.ndim == 2}
        if len(set(counts.values())) > 1:
            raise ArgumentError(f"the arguments must have equally many rows, not {counts}")
        count = next(iter(counts.values()), 1)
        spread = [np.broadcast_to(x, (count, x.shape[-1])) for x in columns.values()]
        return np.hstack([np.zeros((count, 0), "uint32"), *spread]), count

    def __repr__(self) -> str:
        return f"ShaderFunction({self._kernel._name})"


def _type_of(parameter: Declaration, function: Function, module: Module, scope: Scope) -> Type:
    """Of a value, or of what a pointer to a function's variable leads to."""
    of, words = pointee(scope.resolve(parameter.type)), module.unaliased(parameter.type)
    if of is None or (words[0].text == "ptr" and words[2].text != "function"):
        raise ArgumentError(
            f"'{function.name}' cannot be called on arrays, since '{parameter.name}' is neither a "
            "value, a texture nor a ptr<function>; call it from a function that has only those"
        )
    return of
