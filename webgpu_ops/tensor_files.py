"""Save and load dicts of tensors as safetensors files."""

from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path

from .context import Context
from .dtypes import Array, host_array
from .errors import ArgumentError
from .extras import require
from .files import checked_path, replacing
from .runtime.tensor import Tensor

__all__ = ["load", "save"]


def save(path: str | PathLike[str], tensors: Mapping[str, Tensor]) -> None:
    """Write `tensors` to a safetensors file. A failure leaves any earlier file as it was."""
    target = checked_path(path, "save: path")
    if not isinstance(tensors, Mapping):
        raise ArgumentError(f"save: tensors must be a dict, not {type(tensors).__name__}")
    for name, tensor in tensors.items():
        if not isinstance(name, str) or name == "__metadata__":
            raise ArgumentError(f"save: {name!r} cannot be the name of a tensor in a file")
        if not isinstance(tensor, Tensor):
            raise ArgumentError(f"save: '{name}' must be a Tensor, not {type(tensor).__name__}")
    write_arrays(target, {name: tensor.numpy() for name, tensor in tensors.items()})


def load(ctx: Context, path: str | PathLike[str]) -> dict[str, Tensor]:
    """The tensors of a safetensors file, by name. Their types change as in `ctx.tensor`."""
    if not isinstance(ctx, Context):
        raise ArgumentError(f"load: ctx must be a Context, not {type(ctx).__name__}")
    return {
        name: ctx.tensor(host_array(array, name=f"'{name}' in {path}"))
        for name, array in read_arrays(checked_path(path, "load: path"))
    }


def read_arrays(path: Path) -> Iterator[tuple[str, Array]]:
    """One at a time, so that the host never holds them all."""
    safetensors = require("safetensors", "models")
    require("ml_dtypes", "models")  # Importing it teaches NumPy bfloat16.
    try:
        path.open("rb").close()  # Python names the cause; safetensors calls a folder a device.
        with safetensors.safe_open(path, "numpy") as file:
            for name in list(file.keys()):
                try:
                    array = file.get_tensor(name)
                except (TypeError, AttributeError):
                    found = file.get_slice(name).get_dtype()
                    raise ArgumentError(
                        f"'{name}' in {path} is {found}, a type that cannot be loaded"
                    ) from None
                yield name, array
    except (OSError, safetensors.SafetensorError) as error:
        raise ArgumentError(f"cannot read {path} as safetensors: {error}") from None


def write_arrays(path: Path, arrays: dict[str, Array]) -> None:
    safetensors = require("safetensors", "models")
    with replacing(path) as temporary:
        try:
            # transformers opens only files that claim one of its own formats.
            require("safetensors.numpy", "models").save_file(arrays, temporary, {"format": "pt"})
        except (safetensors.SafetensorError, UnicodeError) as error:
            raise ArgumentError(f"cannot write {path}: {error}") from None
