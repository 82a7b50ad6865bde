"""Print each public signature, command and option, one to a line."""

import dataclasses
import inspect

import typer

import webgpu_ops as wo
from webgpu_ops import cli

# Users are handed objects of these classes, and never make one.
HANDED_OUT = {"Adapter", "Kernel", "LanguageModel", "Profile", "Recording", "Tensor"}
HANDED_OUT |= {"Quantized", "Sampler", "Shader", "Texture"}
INTERNAL = {
    "__init__",
    "__init_subclass__",
    "__del__",
    "__reduce__",
    "__repr__",
    "__str__",
    "__post_init__",
}


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters]
    return str(inspect.Signature(bare))


def is_ours(value):
    written = inspect.isfunction(value) or inspect.ismethod(value)
    return written and "webgpu_ops" in value.__code__.co_filename


def members(name, cls, *, made_by_users):
    if issubclass(cls, Exception):
        yield f"{name} derives from {', '.join(base.__name__ for base in cls.__bases__)}"
        return
    if made_by_users:
        yield f"{name}{signature(cls)}"
    if dataclasses.is_dataclass(cls):
        yield from (
            f"{name}.{each.name}" for each in dataclasses.fields(cls) if each.name[0] != "_"
        )
    yield from (f"{name}.{field}" for field in getattr(cls, "_fields", ()))
    for member, value in inspect.getmembers(cls):
        if member in INTERNAL or (member[0] == "_" and not member.endswith("__")):
            continue
        if isinstance(value, property):
            yield f"{name}.{member}{' (settable)' if value.fset else ''}"
        elif is_ours(value) and value.__name__ != "refuse":
            yield f"{name}.{member}{signature(value)}"


def names(prefix, module):
    for name in module.__all__:
        value, full = getattr(module, name), f"{prefix}.{name}"
        if inspect.ismodule(value):
            yield from names(full, value)
        elif inspect.isclass(value):
            yield from members(full, value, made_by_users=name not in HANDED_OUT)
        else:
            yield f"{full}{signature(value)}"


def results():
    """Classes that have no public name, but that public calls return."""
    from webgpu_ops.runtime.memory import Memory
    from webgpu_ops.runtime.profile import KernelTime
    from webgpu_ops.testing._snapshots import Snapshots
    from webgpu_ops.tuning import Trial, Tuning

    for cls in (Memory, KernelTime, Snapshots, Trial, Tuning):
        yield from members(f"<{cls.__name__}>", cls, made_by_users=False)


def commands():
    for name, command in typer.main.get_command(cli._app).commands.items():
        yield f"webgpu-ops {name}"
        for each in command.params:
            yield f"webgpu-ops {name} {' '.join(each.opts + each.secondary_opts)}"


def surface():
    return sorted({*names("wo", wo), *results(), *commands()})


if __name__ == "__main__":
    print(*surface(), sep="\n")
