"""From a user's text to a module that is safe to compile."""

import re
from collections.abc import Callable

from .mending.pointers import with_pointers_mended
from .mending.vectors import with_vectors_spelled_out
from .rewrite import standalone
from .syntax.declarations import Module
from .syntax.tokens import SourceError

Validator = Callable[[str], None]
# How naga rejects a pointer parameter in shared memory, and a pointer whose type has an alias.
_POINTER_COMPLAINT = re.compile(r"can't be passed into functions|Argument \d+ .* match the type")


def validated(module: Module, validate: Validator) -> Module:
    """The mended module. A compiler sees its pointers first, as copies can hide faults."""
    module, rejected = with_vectors_spelled_out(module), False
    try:
        _validate(module, validate)
    except SourceError as error:
        if not (rejected := bool(_POINTER_COMPLAINT.search(str(error)))):
            raise
    if (result := with_pointers_mended(module)) is not module or rejected:
        _validate(result, validate)
    return result


def _validate(module: Module, validate: Validator) -> None:
    try:
        validate(standalone(module.source))
    except SourceError as error:
        if cause := _beyond_naga(module, error):
            raise cause from None
        # A fault in an entry point's signature comes with its name but no line.
        named = (f.line for name, f in module.functions.items() if f"point {name} " in str(error))
        line = module.origins.get(error.line or 0, error.line)
        raise SourceError(str(error), line or next(named, None)) from None


def _beyond_naga(module: Module, error: SourceError) -> SourceError | None:
    """The cause, for valid uses of textures that naga refuses in words of its own."""
    if "Image store parameters are invalid; Not a global variable" in str(error):
        cause = "wgpu cannot store to a texture that is a parameter; name the binding itself"
        return SourceError(cause, module.origins.get(error.line or 0, error.line))
    if "TEXTURE_EXTERNAL" in str(error):
        parameters = (x for each in module.functions.values() for x in each.parameters)
        for each in (*module.variables.values(), *parameters):
            if each.type and module.unaliased(each.type)[0].text == "texture_external":
                cause = f"'{each.name}' is texture_external, which cannot be bound"
                return SourceError(f"{cause}; declare it as texture_2d<f32>", each.line)
    return None
