"""Launch the choice of each row's next token: shaders/decoding/sample.wgsl.j2."""

import numpy as np

from ..dtypes import UINT32, Array
from ..runtime.capture.launchers import launcher
from ..runtime.tensor import Tensor
from .decoding import team_method
from .map import empty_like
from .operands import Operands
from .views import view
from .windows import windows

_LANES, _SHORTEST_RUN = 256, 4
_COLDEST = 1e-18  # The shader multiplies gaps of up to 1e19 by its inverse.


def draw_settings(state: list[int], temperature: float, top_p: float) -> Array:
    """The contents of `choose_tokens`'s settings. `state` is a generator's four words."""
    numbers = np.array([1 / max(temperature, _COLDEST), top_p], "float32")
    return np.array([*state, *numbers.view(UINT32)], UINT32)


@launcher
def choose_tokens(
    ids: Tensor,
    positions: Tensor,
    scores: Tensor,
    settings: Tensor | None = None,
    order: Tensor | None = None,
) -> None:
    """Set each row's id from its scores, and add 1 to its position.

    Without `settings` it is the first likeliest. A draw depends on the state, the row and the
    position alone. Top-p applies only to scores in falling order, whose tokens `order` names.
    """
    context, (batch, count) = ids._context, scores.shape
    run = max(-(-count // _LANES**2), _SHORTEST_RUN)
    blocks = -(-count // (run * _LANES))
    tensors = {"scores": scores, "ids": ids, "positions": positions, "order": order}
    tensors["summaries"] = empty_like(ids, (batch, 4 * blocks), UINT32)
    views = {name: view(x) for name, x in tensors.items() if x is not None}
    if settings is not None:
        views["settings"] = view(settings).inserted(0, batch)
    values = {"draws": settings is not None, "lanes": _LANES, "method": team_method(context)}
    drawn_from = {} if settings is None else {"scores": "read", "settings": "read"}
    choice = {"summaries": "read", "ids": "write", "positions": "update", **drawn_from}
    steps = {
        "summarize": ({"scores": "read", "summaries": "write", **drawn_from}, blocks),
        "choose": (choice if order is None else choice | {"order": "read"}, 1),
    }
    for window in windows(context, (batch,), views):
        for step, (kinds, workgroups) in steps.items():
            first_row, rows = window.start[0], window.shape[0]
            operands = Operands(context, count=count, run=run, blocks=blocks, first_row=first_row)
            for name, kind in kinds.items():
                layout = "wide" if name == "summaries" else "strided"
                operands.view(name, window.views[name], kind, layout)
            own = {"step": step, "sorted": "order" in kinds}
            operands.launch(
                "generate", "decoding/sample", values | own, workgroups=(workgroups, rows)
            )
