"""Read a config.json, refusing by name whatever a model cannot honour."""

from collections.abc import Mapping
from typing import Any

from .. import checks as check
from ..errors import ArgumentError

_OP = "config.json"
_MOST_LAYERS = 4096
# The elementwise rule for each of transformers' names.
ACTIVATIONS = {"silu": "silu", "swish": "silu", "gelu": "gelu_exact"}
ACTIVATIONS |= {"gelu_new": "gelu", "gelu_pytorch_tanh": "gelu"}


def checked_layers(op: str, name: str, value: Any) -> int:
    count = check.integer(op, name, value, least=1)
    if count > _MOST_LAYERS:
        raise ArgumentError(f"{op}: {name} must be at most {_MOST_LAYERS}, not {count}")
    return count


class Settings:
    """`defaults` stand for absent settings. A null one is turned off, or left to the reader."""

    def __init__(self, config: Any, defaults: Mapping[str, Any] | None = None) -> None:
        if not isinstance(config, Mapping):
            raise ArgumentError(f"{_OP}: expected an object, not {config!r}")
        self._defaults = defaults or {}
        given = {**self._defaults, **config}
        self._config = {key: value for key, value in given.items() if value is not None}

    def __or__(self, other: "Settings") -> "Settings":
        return Settings(self._config | other._config)

    def __bool__(self) -> bool:
        return bool(self._config)

    def value(self, key: str, default: Any = None) -> Any:
        return self._config.get(key, self._defaults.get(key) if default is None else default)

    def integer(self, key: str, least: int | None = None) -> int:
        return check.integer(_OP, key, self.value(key), least)

    def size(self, key: str, default: int | None = None) -> int:
        return check.integer(_OP, key, self.value(key, default), least=1)

    def layers(self, key: str, default: int | None = None) -> int:
        return checked_layers(_OP, key, self.value(key, default))

    def positive(self, key: str, default: float | None = None) -> float:
        return check.number(_OP, key, self.value(key, default), 0, strict=True)

    def flag(self, key: str) -> bool:
        default = bool(self._defaults.get(key))
        return bool(self.one_of(key, default, not default))

    def listed(self, key: str, length: int) -> list[Any]:
        items = self.value(key)
        if not isinstance(items, list) or len(items) != length:
            raise ArgumentError(f"{_OP}: {key} must be a list of {length} entries")
        return items

    def section(self, key: str) -> "Settings":
        return Settings(self._config.get(key, {}))

    def optional(self, key: str) -> float | None:
        return self.positive(key) if self.has(key) else None

    def activation(self, key: str) -> str:
        return ACTIVATIONS[self.one_of(key, *dict.fromkeys([self._defaults[key], *ACTIVATIONS]))]

    def reads(self, key: str) -> bool:
        """Whether the model's family has this setting."""
        return key in self._defaults

    def has(self, key: str) -> bool:
        return key in self._config

    def one_of(self, key: str, *supported: Any) -> Any:
        """The first of `supported` is the default."""
        value = self._config.get(key, supported[0])
        if value not in supported:
            listing = " or ".join(map(repr, supported))
            raise ArgumentError(f"{_OP}: {key} = {value!r} is not supported, only {listing}")
        return value

    def require(self, **supported: Any) -> None:
        for key, value in supported.items():
            self.one_of(key, value)
