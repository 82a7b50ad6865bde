"""Read and write folders in Hugging Face's layout: config.json beside safetensors files."""

import json
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ..dtypes import Array
from ..errors import ArgumentError
from ..extras import require
from ..files import checked_path, replacing
from ..tensor_files import read_arrays, write_arrays

_CONFIG, _WEIGHTS, _INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
# The key of config.json that holds our format's version, and settings that transformers lacks.
OWN_SETTINGS = "webgpu_ops"
_FORMAT = 1


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ArgumentError(f"cannot read {path}: {error}") from None
    if not isinstance(content, dict):
        raise ArgumentError(f"{path} must hold a JSON object")
    return content


class Checkpoint:
    """The config is fetched at once, so an unsupported model is refused before its weights are."""

    def __init__(self, name_or_folder: str | PathLike[str]) -> None:
        self.name = str(name_or_folder)
        self._folder = checked_path(name_or_folder, "name_or_folder")
        self._on_hub = isinstance(name_or_folder, str) and not self._folder.exists()
        self._fetch(_CONFIG)
        self.config = _read_json(self._folder / _CONFIG)
        own = self.config.get(OWN_SETTINGS, {})
        if not isinstance(own, dict) or own.get("format", _FORMAT) != _FORMAT:
            raise ArgumentError(f"{self.name} was saved in a format that needs a newer webgpu-ops")

    def arrays(self) -> Iterator[tuple[str, Array]]:
        """One at a time, so that the host never holds the whole model."""
        for path in self._weight_files():
            yield from read_arrays(path)

    def _weight_files(self) -> list[Path]:
        self._fetch(_INDEX, "model*.safetensors")
        if (self._folder / _WEIGHTS).exists():
            return [self._folder / _WEIGHTS]
        if not (self._folder / _INDEX).exists():
            raise ArgumentError(
                f"{self.name} has neither {_WEIGHTS} nor {_INDEX}; pickles such as "
                "pytorch_model.bin are never opened, since they can run code"
            )
        shards = _read_json(self._folder / _INDEX).get("weight_map")
        if not isinstance(shards, dict):
            raise ArgumentError(f"{self._folder / _INDEX} has no weight_map")
        return sorted({self._folder / Path(str(shard)).name for shard in shards.values()})

    def _fetch(self, *patterns: str) -> None:
        if not self._on_hub:
            return
        hub = require("huggingface_hub", "models")
        try:
            self._folder = Path(hub.snapshot_download(self.name, allow_patterns=list(patterns)))
        except Exception as error:  # The hub's client raises many kinds, its HTTP library's too.
            raise ArgumentError(
                f"'{self.name}' is not a folder, and the Hugging Face hub did not give it: {error}"
            ) from None


def write(folder: Path, config: Mapping[str, Any], arrays: dict[str, Array]) -> None:
    own = {**config.get(OWN_SETTINGS, {}), "format": _FORMAT}
    stored = {**config, OWN_SETTINGS: own}
    stored |= {key: "float32" for key in ("dtype", "torch_dtype") if key in config}
    with replacing(folder / _CONFIG) as config_path:
        config_path.write_text(json.dumps(stored, indent=2), encoding="utf-8")
        write_arrays(folder / _WEIGHTS, arrays)
