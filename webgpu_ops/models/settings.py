"""Read a config.json, refusing by name whatever a model cannot honour."""

from collections.abc import Mapping
from typing import Any

from .. import checks as check
from ..errors import ArgumentError

_OP = "config.json"
_MOST_LAYERS = 4096


def checked_layers(op: str, name: str, value: Any) -> int:
    count = check.integer(op, name, value, least=1)
    if count > _MOST_LAYERS:
        raise ArgumentError(f"{op}: {name} must be at most {_MOST_LAYERS}, not {count}")
    return count


class Settings:
    """A setting that is null counts as absent."""

    def __init__(self, config: Any) -> None:
        if not isinstance(config, Mapping):
            raise ArgumentError(f"{_OP}: expected an object, not {config!r}")
        self._config = {key: value for key, value in config.items() if value is not None}

    def size(self, key: str, default: int | None = None) -> int:
        return check.integer(_OP, key, self._config.get(key, default), least=1)

    def layers(self, key: str, default: int | None = None) -> int:
        return checked_layers(_OP, key, self._config.get(key, default))

    def positive(self, key: str, default: float) -> float:
        return check.number(_OP, key, self._config.get(key, default), 0, strict=True)

    def flag(self, key: str, default: bool) -> bool:
        return bool(self.one_of(key, default, not default))

    def section(self, key: str) -> "Settings":
        return Settings(self._config.get(key, {}))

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
