"""A recording as users see it: one that can also be exported."""

from collections.abc import Mapping
from os import PathLike

from .runtime.capture.recorder import Recorder
from .runtime.tensor import Tensor

__all__: list[str] = []


class Recording(Recorder):
    """Made by `Context.record`, for a `with` block. It holds the memory that the block used."""

    def export(
        self,
        path: str | PathLike[str],
        *,
        inputs: Mapping[str, Tensor],
        outputs: Mapping[str, Tensor],
        tolerance: float | None = None,
    ) -> None:
        """Write a page (.html) or an ES module (.js) that runs this work in a browser.

        `tolerance` is the relative error that a page allows in its float outputs.
        """
        from .export import export  # Most programs never need it.

        self._check_ready("export")
        export(self, path, inputs, outputs, tolerance)
