"""A recording as users see it: one that can also be exported."""

from collections.abc import Collection, Mapping
from os import PathLike

from .runtime.capture.recorder import Recorder
from .runtime.tensor import Tensor
from .runtime.textures.texture import Texture

__all__: list[str] = []


class Recording(Recorder):
    """Made by `Context.record`, for a `with` block. It holds the memory that the block used."""

    def export(
        self,
        path: str | PathLike[str],
        *,
        inputs: Mapping[str, Tensor | Texture],
        outputs: Mapping[str, Tensor | Texture],
        tolerance: float | None = None,
        ranges: Mapping[str, tuple[float, float]] | None = None,
        unchecked: Collection[str] = (),
    ) -> None:
        """Write a page (.html) or an ES module (.js) that runs this work in a browser.

        The rest is for a page. `tolerance` is the relative error that it allows in float outputs,
        and `unchecked` names outputs that it does not compare. `ranges` gives inputs sliders.
        """
        from .export import export  # Most programs never need it.

        self._check_ready("export")
        export(self, path, inputs, outputs, tolerance, ranges, unchecked)
