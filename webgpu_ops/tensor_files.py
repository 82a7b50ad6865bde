"""Save and load dicts of tensors as safetensors files."""

import json
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from .context import Context
from .dtypes import Array, DType
from .errors import ArgumentError
from .extras import require
from .files import checked_path, replacing
from .runtime.records import element_type, host_elements
from .runtime.tensor import Tensor

__all__ = ["load", "save"]

# safetensors has no records, so they are stored as bytes. This key of the metadata has their types.
_RECORDS, _RECORDS_FORMAT = "webgpu_ops.records", 1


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
        name: ctx.tensor(host_elements(array, name=f"'{name}' in {path}"))
        for name, array in read_arrays(checked_path(path, "load: path"))
    }


def read_arrays(path: Path) -> Iterator[tuple[str, Array]]:
    """One at a time, so that the host never holds them all."""
    safetensors = require("safetensors", "models")
    require("ml_dtypes", "models")  # Importing it teaches NumPy bfloat16.
    try:
        path.open("rb").close()  # Python names the cause; safetensors calls a folder a device.
        with safetensors.safe_open(path, "numpy") as file:
            records = _record_types(path, (file.metadata() or {}).get(_RECORDS))
            for name in list(file.keys()):
                try:
                    array = file.get_tensor(name)
                except (TypeError, AttributeError):
                    found = file.get_slice(name).get_dtype()
                    raise ArgumentError(
                        f"'{name}' in {path} is {found}, a type that cannot be loaded"
                    ) from None
                yield (
                    name,
                    _as_records(path, name, array, records[name]) if name in records else array,
                )
    except (OSError, safetensors.SafetensorError) as error:
        raise ArgumentError(f"cannot read {path} as safetensors: {error}") from None


def write_arrays(path: Path, arrays: dict[str, Array]) -> None:
    safetensors = require("safetensors", "models")
    metadata = {"format": "pt"}  # transformers opens only files that claim one of its own formats.
    if records := {name: x for name, x in arrays.items() if x.dtype.names}:
        types = {name: _described(x.dtype) for name, x in records.items()}
        metadata[_RECORDS] = json.dumps({"format": _RECORDS_FORMAT, "types": types})
        arrays = arrays | {name: x[..., None].view(np.uint8) for name, x in records.items()}
    with replacing(path) as temporary:
        try:
            require("safetensors.numpy", "models").save_file(arrays, temporary, metadata)
        except (safetensors.SafetensorError, UnicodeError) as error:
            raise ArgumentError(f"cannot write {path}: {error}") from None


def _described(dtype: DType) -> Any:
    """As JSON, which `_dtype_from` reads."""
    if dtype.subdtype:
        return [_described(dtype.base), dtype.shape]
    if dtype.names is None or dtype.fields is None:
        return dtype.str
    return {
        "names": dtype.names,
        "formats": [_described(dtype[name]) for name in dtype.names],
        "offsets": [dtype.fields[name][1] for name in dtype.names],
        "itemsize": dtype.itemsize,
    }


def _dtype_from(described: Any) -> DType:
    if isinstance(described, list):
        described = _dtype_from(described[0]), tuple(described[1])
    elif isinstance(described, dict):
        described = described | {"formats": list(map(_dtype_from, described["formats"]))}
    dtype: DType = np.dtype(described)
    return dtype


def _record_types(path: Path, text: str | None) -> dict[str, DType]:
    if text is None:
        return {}
    try:
        stored = json.loads(text)
        if stored["format"] != _RECORDS_FORMAT:
            raise ValueError(f"they are in format {stored['format']}, from a later release")
        return {name: element_type(_dtype_from(each)) for name, each in stored["types"].items()}
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise ArgumentError(f"cannot read the records' types in {path}: {error}") from None


def _as_records(path: Path, name: str, data: Array, dtype: DType) -> Array:
    if data.dtype != np.uint8 or data.shape[-1:] != (dtype.itemsize,):
        raise ArgumentError(f"'{name}' in {path} does not hold records of {dtype.itemsize} bytes")
    return data.view(dtype)[..., 0]
