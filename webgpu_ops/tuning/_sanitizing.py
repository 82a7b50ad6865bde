"""Run a candidate under the sanitizer: a race can give the right values by luck."""

import warnings
from collections.abc import Mapping
from typing import Any

from ..context import Context
from ..errors import Error, SanitizerError
from ..runtime.dispatch.templates import template_kernel
from ..runtime.tensor import Tensor
from ._given import Held, Originals, Source


class Sanitizing:
    """A second context on the same adapter, opened when it is first needed."""

    def __init__(self, context: Context, source: Source, originals: Originals) -> None:
        self._context, self._source, self._originals = context, source, originals
        self._twin: Context | None = None

    def finding(self, values: Mapping[str, Any], arguments: Mapping[str, Any]) -> str:
        """Empty if there is none, or if the sanitizer has no room for this kernel."""
        if self._context._sanitizer:
            return ""  # Every trial was checked.
        twin = self._twin = self._twin or self._open()
        given = {id(x): x for x in arguments.values() if isinstance(x, Held)}
        try:
            copies = {key: self._copy(twin, x) for key, x in given.items()}
            kernel = template_kernel(twin, self._source, values)
            named: dict[str, Any] = {name: copies.get(id(x), x) for name, x in arguments.items()}
            kernel(**named)
            twin.wait()
        except SanitizerError as error:
            return str(error)
        except Error as error:
            warnings.warn(f"tune: the winner could not be sanitized: {error}", RuntimeWarning, 2)
        return ""

    def close(self) -> None:
        if self._twin:
            self._twin.close()

    def _copy(self, twin: Context, held: Held) -> Held:
        values = self._originals.of(held)
        if isinstance(held, Tensor):
            return twin.tensor(values)
        levels = held.mip_levels
        copy = twin.texture(values, held.format, dimension=held.dimension, mip_levels=levels)
        for level in range(1, levels):
            copy.level(level).write(held.level(level).numpy())
        return copy

    def _open(self) -> Context:
        adapter = self._context.adapter
        backend = "wgpu" if adapter.backend in ("vulkan", "metal", "dx12") else adapter.backend
        return Context(adapter, backend=backend, features=self._context.features, sanitize=True)
