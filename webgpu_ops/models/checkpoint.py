"""Read and write folders in Hugging Face's layout: config.json beside safetensors files."""

import json
import warnings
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
_GENERATION = "generation_config.json"
_TOKENIZER, _TEMPLATE = "tokenizer_config.json", "chat_template.jinja"
_VISION = ("vision_tower.", "multi_modal_projector.")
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


def _text_config(config: dict[str, Any]) -> dict[str, Any]:
    """The larger Gemma 3 checkpoints also see images. We load the part that reads text."""
    text = config.get("text_config") or {}
    if not isinstance(text, dict):
        raise ArgumentError(f"{_CONFIG}: text_config must be an object, not {text!r}")
    shared = ("eos_token_id", "tie_word_embeddings", "quantization_config", "auto_map")
    outer = {key: config[key] for key in shared if key in config}
    return {"model_type": "gemma3_text"} | text | outer | {"architectures": ["Gemma3ForCausalLM"]}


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
        self._with_vision = self.config.get("model_type") == "gemma3"
        if self._with_vision:
            self.config = _text_config(self.config)
        # A chat model often names its turn's end only here. As in transformers, this file wins.
        try:
            if (ends := self._optional_json(_GENERATION).get("eos_token_id")) is not None:
                self.config["eos_token_id"] = ends
        except ArgumentError as error:
            warnings.warn(f"{error}; the end tokens are those of {_CONFIG}", stacklevel=4)

    def arrays(self) -> Iterator[tuple[str, Array]]:
        """One at a time, so that the host never holds the whole model."""
        for path in self._weight_files():
            for name, array in read_arrays(path):
                if not self._with_vision:
                    yield name, array
                elif not name.removeprefix("model.").startswith(_VISION):
                    yield name.replace("language_model.", "", 1), array

    def chat_format(self) -> tuple[str | None, dict[str, str]]:
        """The chat template if there is one, and the special tokens that it may name."""
        settings = self._optional_json(_TOKENIZER, _TEMPLATE)
        template = settings.get("chat_template")
        if isinstance(template, list):
            named = (each for each in template if isinstance(each, dict))
            template = {each.get("name"): each.get("template") for each in named}.get("default")
        if (path := self._folder / _TEMPLATE).exists():
            try:
                template = path.read_text(encoding="utf-8-sig")
            except (OSError, UnicodeError) as error:
                raise ArgumentError(f"cannot read {path} as UTF-8 text: {error}") from None
        tokens = {
            name: value.get("content") if isinstance(value, dict) else value
            for name, value in settings.items()
            if name.endswith("_token")
        }
        texts = {name: text for name, text in tokens.items() if isinstance(text, str)}
        return template if isinstance(template, str) else None, texts

    def _optional_json(self, name: str, *others: str) -> dict[str, Any]:
        self._fetch(name, *others)
        return _read_json(self._folder / name) if (self._folder / name).exists() else {}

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
