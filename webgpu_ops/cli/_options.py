"""Options that several commands share, and how their text becomes values and tensors."""

import ast
import math
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from ..context import Context
from ..dtypes import Array, DType, host_array, resolve
from ..errors import ArgumentError, LimitError
from ..files import checked_path
from ..runtime.tensor import Tensor
from ..wgsl.template.plain import Plain
from ..wgsl.template.render import Template

_WORDS = {"true": True, "false": False, "inf": np.inf, "-inf": -np.inf, "nan": np.nan}


def _call_option(*flags: str, metavar: str, help: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, rich_help_panel="The call")


def _device_option(*flags: str, metavar: str, help: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, rich_help_panel="The device")


File = Annotated[Path, typer.Argument(metavar="FILE", help="A template, or plain WGSL.")]
IsPlain = Annotated[bool, typer.Option("--plain", help="Take the file as WGSL, never as Jinja.")]
Libraries = Annotated[
    list[Path] | None,
    typer.Option(
        "--with", metavar="FILE", help="Plain WGSL to put before the file. Implies --plain."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for a script.")]
Defines = Annotated[
    list[str] | None,
    typer.Option(
        "--define",
        "-D",
        metavar="NAME=VALUE",
        help="A template value or an override, or workgroup_size, precision or entry_point.",
    ),
]
Inputs = Annotated[
    list[str] | None,
    _call_option(
        "--input", "-i", metavar="NAME=FILE", help="Bind a .npy file; in run and watch, a .png too."
    ),
]
Randoms = Annotated[
    list[str] | None,
    _call_option(
        "--random", "-r", metavar="NAME=SHAPE", help="Bind seeded random numbers, such as x=64x32."
    ),
]
Outputs = Annotated[
    list[str] | None,
    _call_option(
        "--output", "-o", metavar="NAME=SHAPE", help="Bind zeros, such as y=64x32 or y=64:uint32."
    ),
]
Scalars = Annotated[
    list[str] | None,
    _call_option(
        "--set",
        "-s",
        metavar="NAME=VALUE",
        help="A uniform, an override or a sampler: a=2.5, v=1,2,3, s=nearest.",
    ),
]
Saves = Annotated[
    list[str] | None,
    _call_option("--save", metavar="NAME=FILE", help="Write a .npy or .png file afterwards."),
]
Threads = Annotated[
    str | None,
    _call_option(
        "--threads", metavar="GRID", help="Invocations to run: 1000, 64x32, or a texture's name."
    ),
]
Workgroups = Annotated[
    str | None,
    _call_option("--workgroups", metavar="GRID", help="Workgroups to run, in place of --threads."),
]
AdapterName = Annotated[
    str | None,
    _device_option(
        "--adapter", metavar="TEXT", help="Part of an adapter's description. Default: the best."
    ),
]
BackendName = Annotated[
    str, _device_option("--backend", metavar="NAME", help="wgpu, chromium or firefox.")
]
Limits = Annotated[
    str,
    _device_option("--limits", metavar="NAME", help="adapter, or browser for WebGPU's defaults."),
]
Sanitize = Annotated[
    bool,
    typer.Option(
        "--sanitize", help="Check accesses as the kernel runs.", rich_help_panel="The device"
    ),
]


def open_context(
    adapter: str | None, backend: str = "wgpu", limits: str = "adapter", sanitize: bool = False
) -> Context:
    return Context(adapter, backend=backend.lower(), limits=limits.lower(), sanitize=sanitize)


def load_source(file: Path, plain: bool, libraries: Sequence[Path] | None) -> Template | Plain:
    """What FILE, --plain and --with stand for."""
    return Plain.load([*(libraries or ()), file]) if plain or libraries else Template.load(file)


def pairs(option: str, items: list[str] | None) -> dict[str, str]:
    """The texts of a repeated `option NAME=TEXT`, by name."""
    found: dict[str, str] = {}
    for item in items or ():
        name, equals, text = map(str.strip, item.partition("="))
        if not (name.isidentifier() and equals):
            raise ArgumentError(f"{option} takes a name, '=' and a value, not {item!r}")
        if name in found:
            raise ArgumentError(f"{option} gives '{name}' twice")
        found[name] = text
    return found


def literal(text: str) -> Any:
    """A number, true or false, or a Python literal such as `1,2,3`. Anything else stays text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return text


def sizes(option: str, text: str) -> tuple[int, ...]:
    """The sizes in `64x32`, `64,32` or `(64, 32)`."""
    parts = re.split("[xX×,]", text.strip("()[] ").removesuffix(","))
    # A leading zero is refused, so that 1,000 is not taken for 1 by 0.
    if not all(re.fullmatch(r"\s*(0|[1-9][0-9]{0,17})\s*", part) for part in parts):
        raise ArgumentError(f"{option} takes sizes such as 1000 or 64x32, not {text!r}")
    return tuple(map(int, parts))


def template_values(defines: list[str] | None) -> dict[str, Any]:
    """The keyword arguments of `Context.kernel`."""
    texts = pairs("-D", defines)
    if taken := texts.keys() & {"self", "source"}:
        raise ArgumentError(f"-D cannot set '{min(taken)}'; rename it in the template")
    values = {name: literal(text) for name, text in texts.items()}
    if "workgroup_size" in texts:
        values["workgroup_size"] = sizes("-D workgroup_size", texts["workgroup_size"])
    return values


def grid(threads: str | None, workgroups: str | None) -> dict[str, Any]:
    """The `threads` or `workgroups` argument of a kernel's call, or for `threads` a name."""
    if threads and threads.isidentifier() and workgroups is None:
        return {"threads": threads}
    texts = {"threads": threads, "workgroups": workgroups}
    given = {name: sizes(f"--{name}", text) for name, text in texts.items() if text is not None}
    if len(given) != 1:
        raise ArgumentError("give exactly one of --threads and --workgroups")
    return given


def arguments(
    context: Context,
    *,
    inputs: list[str] | None = None,
    randoms: list[str] | None = None,
    outputs: list[str] | None = None,
    scalars: list[str] | None = None,
    types: Mapping[str, DType] | None = None,
) -> dict[str, Any]:
    """A call's tensors and numbers, by name. `types` holds the bindings' types, where known."""
    found: dict[str, Any] = {}
    for option, items, make in (
        ("--input", inputs, _from_file),
        ("--random", randoms, _random),
        ("--output", outputs, _zeros),
        ("--set", scalars, _numbers),
    ):
        for name, text in pairs(option, items).items():
            with naming(f"{option} {name}"):
                if name in found:
                    raise ArgumentError("another option gives this name too")
                if name in ("threads", "workgroups"):
                    raise ArgumentError(f"the grid goes in --{name}")
                found[name] = make(context, name, text, (types or {}).get(name))
    return found


def read_array(file: str | Path) -> Array:
    path = checked_path(file, "the file")
    try:
        with path.open("rb") as opened:  # Its length is checked before any memory is taken.
            read_header = np.lib.format.read_array_header_2_0
            if np.lib.format.read_magic(opened) == (1, 0):
                read_header = np.lib.format.read_array_header_1_0
            shape, _, dtype = read_header(opened)
            room = path.stat().st_size - opened.tell()
        if not dtype.hasobject and math.prod(shape) * dtype.itemsize > room:
            raise ValueError("it is cut short")
        return np.asarray(np.load(path, allow_pickle=False))
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    except Exception as error:  # NumPy lets its header parser's errors through.
        raise ArgumentError(f"{path} is not a whole .npy file of numbers: {error}") from None


@contextmanager
def naming(option: str) -> Iterator[None]:
    try:
        yield
    except (ArgumentError, LimitError) as error:
        raise type(error)(f"{option}: {error}") from None


def _from_file(context: Context, name: str, text: str, declared: DType | None) -> Tensor:
    if (array := read_array(text)).dtype.names:
        return context.tensor(array)
    values = host_array(array, declared, text)
    if array.dtype.kind != "f" and (rounded := values != array).any():  # Only floats may round.
        raise ArgumentError(f"{text} holds {array[rounded][0]}, which does not fit {values.dtype}")
    return context.tensor(values)


def _zeros(context: Context, name: str, text: str, declared: DType | None) -> Tensor:
    shape, _, dtype = text.partition(":")
    return context.zeros(
        sizes("the shape", shape), resolve(dtype.strip().lower() or declared or "float32")
    )


def _random(context: Context, name: str, text: str, declared: DType | None) -> Tensor:
    tensor = _zeros(context, name, text, declared)
    tensor.write(random_numbers(name, tensor.shape, tensor.dtype))
    return tensor


def random_numbers(name: str, shape: Any, dtype: DType) -> Array:
    random = np.random.default_rng(zlib.crc32(name.encode()))
    if dtype.kind == "f":
        return np.asarray(random.standard_normal(shape, "float32"))
    return np.asarray(random.integers(2 if dtype.kind == "b" else 100, size=shape))


def _numbers(context: Context, name: str, text: str, declared: DType | None) -> Any:
    if isinstance(value := literal(text), str):
        raise ArgumentError(f"{text!r} is not a number, nor several with commas between them")
    return value
