"""The arguments of `run` that depend on a binding's declaration: textures, samplers, pictures."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..context import Context
from ..dtypes import WGSL_SCALAR, Array, DType
from ..errors import ArgumentError
from ..files import checked_path
from ..runtime.dispatch.kernel import Kernel
from ..runtime.records import leaves
from ..runtime.tensor import Tensor
from ..runtime.textures.formats import FORMATS, default_format, format_named
from ..runtime.textures.texture import Sampler, Texture
from ..wgsl.handles import Handle
from ..wgsl.interface import Binding, Interface
from ..wgsl.layout import Repeated, Scalar, scalars_in
from . import _options as options
from ._png import as_texels, converted, is_png, read_png

_OPTIONS = {"inputs": "--input", "randoms": "--random", "outputs": "--output", "scalars": "--set"}
_DTYPES = {scalar: dtype for dtype, scalar in WGSL_SCALAR.items() if dtype.kind != "b"}
_FILTERS = ("linear", "nearest")
# For a sampled texture that is given no format, by its scalar: 8 bits, and room for 16.
_NARROW = {"f32": "rgba8unorm", "u32": "rgba8uint", "i32": "rgba16sint"}
_WIDE = {"f32": "rgba32float", "u32": "rgba16uint", "i32": "rgba32sint"}


def arguments(context: Context, kernel: Kernel, call: Mapping[str, Any]) -> dict[str, Any]:
    """`call` has the texts of the options, by `options.arguments`' names for them."""
    interface = kernel._interface
    handles = {each.name: each for each in interface.handles}
    storage = {each.name: each for each in interface.declared if not each.uniform}
    variables, structs = interface.module.variables, interface.module.structs
    idle = variables.keys() - interface.words
    found: dict[str, Any] = {}
    rest: dict[str, list[str]] = {key: [] for key in call}
    given: set[str] = set()
    for key, option in _OPTIONS.items():
        for name, text in options.pairs(option, call[key]).items():
            with options.naming(f"{option} {name}"):
                if name in given:
                    raise ArgumentError("another option gives this name too")
                given.add(name)
                struct = text.partition(":")[2].strip()
                if name in handles:
                    found[name] = _handle(context, handles[name], option, text)
                elif key == "inputs" and is_png(text) and name in storage:
                    found[name] = _pixels(context, storage[name], text)
                elif key in ("randoms", "outputs") and struct in structs:
                    found[name] = _records(context, name, kernel.dtype(struct), option, text)
                elif name in idle and (not variables[name].space or is_png(text)):
                    continue  # It is for another entry point.
                elif key == "inputs" and is_png(text):
                    raise ArgumentError(
                        "the entry point has no texture or storage binding of this name; "
                        f"it has {[*handles, *storage]}"
                    )
                else:
                    rest[key].append(f"{name}={text}")
    types = {name: dtype for name, each in storage.items() if (dtype := _only_type(each))}
    found |= options.arguments(context, types=types, **rest)
    for name, binding in storage.items():
        if binding.used and not isinstance(found.get(name), Tensor):
            raise _unbound(name, binding.spelling, "FILE.npy")
    return found | _defaults(context, interface, found)


def sized(grid: Mapping[str, Any], arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """A texture's name as `threads` stands for one invocation for each of its texels."""
    if not isinstance(name := grid.get("threads"), str):
        return grid
    if not isinstance(texture := arguments.get(name), Texture):
        raise ArgumentError(
            f"--threads takes sizes such as 1000 or 64x32, or a texture's name, not {name!r}"
        )
    return {"threads": texture.shape[::-1]}


def without_format(text: str) -> tuple[str, str]:
    """The file and the format in `a.png:r8unorm`. A path may hold a colon of its own."""
    file, _, name = text.rpartition(":")
    return (file, name.lower()) if file and name.lower() in FORMATS else (text, "")


def _only_type(binding: Binding) -> DType | None:
    first, *others = {scalar.name for scalar in scalars_in(binding.type)}
    return None if others else _DTYPES.get(first)


def _unbound(name: str, spelling: str, file: str) -> ArgumentError:
    return ArgumentError(
        f"'{name}' is {spelling}; bind it with --input {name}={file}, "
        f"--random {name}=SHAPE or --output {name}=SHAPE"
    )


def _defaults(context: Context, interface: Interface, found: Mapping[str, Any]) -> dict[str, Any]:
    """Samplers, and output textures of the size that all the given ones have."""
    sizes = {(x.dimension, x.shape) for x in found.values() if isinstance(x, Texture)}
    made: dict[str, Any] = {}
    for handle in (each for each in interface.handles if each.name not in found):
        shapes = [shape for dimension, shape in sizes if dimension == handle.dimension]
        if handle.kind == "sampler":
            made[handle.name] = context.sampler()
        elif handle.access == "write" and len(shapes) == 1:
            empty = context.empty_texture(shapes[0], handle.format, dimension=handle.dimension)
            made[handle.name] = empty
        else:
            raise _unbound(handle.name, handle.spelling, "FILE.png")
    return made


def _records(context: Context, name: str, struct: DType, option: str, text: str) -> Tensor:
    tensor = context.zeros(options.sizes("the shape", text.partition(":")[0]), struct)
    if option == "--random":
        records = tensor.numpy()
        for field, values in leaves(records, f"{name}."):
            values[...] = options.random_numbers(field, values.shape, values.dtype)
        tensor.write(records)
    return tensor


def _handle(context: Context, handle: Handle, option: str, text: str) -> Texture | Sampler:
    if (handle.kind == "sampler") != (option == "--set"):
        right = "--set" if handle.kind == "sampler" else "--input, --random or --output"
        raise ArgumentError(f"it is a {handle.spelling}, which takes {right}")
    if handle.kind == "sampler":
        words = [word.strip() for word in text.lower().split(",")]
        settings = {"filter" if word in _FILTERS else "address": word for word in words}
        if len(settings) < len(words):
            raise ArgumentError(f"give a filter and an address, as in nearest,repeat; not {text!r}")
        return context.sampler(**settings)
    if option == "--input":
        file, name = without_format(text)
        values, name = _from_file(handle, file, name or handle.format)
        return context.texture(values, name, dimension=handle.dimension)
    sizes, _, name = text.lower().partition(":")
    shape = options.sizes("the shape", sizes)
    name = name.strip() or handle.format or _NARROW[handle.scalar]
    texture = context.empty_texture(shape, name, dimension=handle.dimension)
    if option == "--random":
        random, format = np.random.default_rng(zlib.crc32(handle.name.encode())), FORMATS[name]
        shape = (*shape, format.channels)
        floats = format.scalar == "f32" and not format.packed
        texture.write(random.random(shape) if floats else random.integers(100, size=shape))
    return texture


def _from_file(handle: Handle, file: str, name: str) -> tuple[Array, str]:
    """The texels and the name of their format, which may have been given."""
    if not is_png(file):
        if Path(file).suffix.lower() != ".npy":
            raise ArgumentError(
                f"give a .png or .npy file, perhaps with a format as in a.png:r8unorm; not {file}"
            )
        values = options.read_array(file)
        rank = int(handle.dimension[0]) + (handle.dimension == "2d-array")
        channels = min(values.shape[-1], 4) if values.ndim > rank else 1
        if not name and (own := default_format(values.dtype, channels)).scalar == handle.scalar:
            name = own.name
        return values, name or default_format(_DTYPES[handle.scalar], channels).name
    pixels = read_png(checked_path(file, "the file"))
    name = name or (_NARROW if pixels.itemsize == 1 else _WIDE)[handle.scalar]
    values = as_texels(pixels, format_named(name))
    if handle.dimension == "1d" and len(values) == 1:
        return values[0], name
    if handle.dimension != "2d":
        raise ArgumentError(f"a PNG file of {len(values)} rows cannot fill a {handle.spelling}")
    return values, name


def _pixels(context: Context, binding: Binding, file: str) -> Tensor:
    """Each element of the binding's array is one pixel."""
    of = binding.type
    element = of.element if isinstance(of, Repeated) and of.kind.endswith("array") else None
    is_vector = isinstance(element, Repeated) and element.kind == "vector"
    if not (dtype := _only_type(binding)) or not (is_vector or isinstance(element, Scalar)):
        raise ArgumentError(
            f"a PNG file fills an array of scalars or vectors, not {binding.spelling}"
        )
    assert element is not None
    pixels, channels = read_png(checked_path(file, "the file")), element.align // dtype.itemsize
    if channels == 1 and dtype == np.uint32:
        if pixels.itemsize > 1:
            raise ArgumentError(f"{file} has 16 bits, but a u32 packs four channels of 8")
        return context.tensor(np.ascontiguousarray(pixels).view("<u4")[..., 0])
    return context.tensor(converted(pixels, channels, dtype, fractions=dtype.kind == "f"), dtype)
