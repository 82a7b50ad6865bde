"""What a shader needs beyond what every browser gives: features, and raised limits."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from ..backends.interface import BROWSER_LIMITS
from ..errors import LimitError
from ..runtime.dispatch.handles import check_declarations
from ..runtime.dispatch.limits import check_bindings, check_footprint, check_handles
from ..wgsl.handles import Handle
from ..wgsl.interface import Footprint, Interface
from ..wgsl.syntax.declarations import Module, parse
from ..wgsl.syntax.tokens import SourceError, tokenize
from .findings import Fault

_OPTIONAL = "which not every device has"
# For each feature: the words that need it, and who lacks it.
_FEATURES = {
    "shader-f16": (r"f16|(vec\d|mat\dx\d)h", _OPTIONAL),
    "subgroups": (
        r"subgroups|subgroup[A-Z]\w+|quad(Swap\w+|Broadcast)|@subgroup_\w+|@num_subgroups",
        _OPTIONAL,
    ),
    "shader-int64": (r"[iu]64", "which no browser has"),
}
# Types that WebGPU binds and kernels do not, with one that counts against the same limit.
_STAND_INS = {
    r"texture_(cube|cube_array|multisampled_2d)": "texture_2d",
    r"texture_(depth_(2d|cube)(_array)?|depth_multisampled_2d|external)": "texture_2d<f32>",
    "sampler_comparison": "sampler",
}


def features(module: Module) -> Iterator[Fault]:
    """A compiler wants the feature even for code that nothing calls, so all of it counts."""
    tokens = tokenize(module.source)
    own = {*module.functions, *module.aliases, *module.constants, *module.variables}
    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if before.text in ("let", "var", "const", "override") or after.text == ":":
            own.add(token.text)
    words = [
        (token.line, "@" * (index > 1 and tokens[index - 2].text == "builtin") + token.text)
        for index, token in enumerate(tokens)
    ]
    for feature, (pattern, lacking) in _FEATURES.items():
        uses = (line for line, word in words if re.fullmatch(pattern, word) and word not in own)
        if line := next(uses, None):
            yield Fault(line, feature, f"this needs the feature {feature}, {lacking}")


def with_stand_ins(module: Module) -> Module:
    """The same module, unless it names a type of texture or sampler that only kernels lack."""
    source, tokens = module.source, tokenize(module.source)
    aliased = [alias.value[0] for alias in module.aliases.values()]
    # Elsewhere the same words are the program's own names.
    types = [token for before, token in pairwise(tokens) if before.text == ":" or token in aliased]
    for token in reversed(types):
        for pattern, stand_in in _STAND_INS.items():
            if re.fullmatch(pattern, token.text):
                source = source[: token.start] + stand_in + source[token.end :]
    return module if source == module.source else parse(source)


def binding_limits(interface: Interface) -> Iterator[Fault]:
    variables = interface.module.variables
    for name, message in [
        *_first_past(interface.bindings, check_bindings),
        *_first_past(interface.handles, check_handles),
    ]:
        yield Fault(variables[name].line, "limit", message)


def texture_formats(handles: Sequence[Handle]) -> Iterator[Fault]:
    """Compilers may accept these, and leave it to the pipeline to fail."""
    for handle in handles:
        try:
            check_declarations([handle])
        except SourceError as error:
            yield Fault(error.line, "texture-format", str(error))


def workgroup_limits(interface: Interface, footprint: Footprint) -> Iterator[Fault]:
    module, memory = interface.module, footprint.workgroup_variables
    exceeded = dict(_exceeded(partial(check_footprint, footprint)))
    if message := exceeded.pop("max-compute-workgroup-storage-size", None):
        largest = max(memory, key=lambda name: memory[name].size)
        yield Fault(module.variables[largest].line, "limit", message)
    if exceeded:  # The limits on a workgroup's size overlap, so one of them says enough.
        line = interface.entry.attributes["workgroup_size"].arguments[0][0].line
        yield Fault(line, "limit", next(iter(exceeded.values())))


def _first_past(
    bindings: Sequence[Any], check: Callable[[Sequence[Any], Mapping[str, int]], None]
) -> Iterator[tuple[str, str]]:
    """For each limit that they exceed, the name of the first binding that does, and a message."""
    messages = dict(_exceeded(partial(check, bindings)))
    for count, binding in enumerate(bindings if messages else (), 1):
        for limit, _ in _exceeded(partial(check, bindings[:count])):
            if limit in messages:
                yield binding.name, messages.pop(limit)


def _exceeded(check: Callable[[Mapping[str, int]], None]) -> Sequence[tuple[str, str]]:
    """The runtime's checks stop at their first fault, so they get one limit at a time."""
    found = []
    for limit, value in BROWSER_LIMITS.items():
        try:
            check(dict.fromkeys(BROWSER_LIMITS, sys.maxsize) | {limit: value})
        except LimitError as error:
            found.append((limit, f"{error} by default"))
    return found
