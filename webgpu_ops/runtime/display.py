"""Describe a tensor's contents, for notebooks and the command line."""

import math
from typing import TYPE_CHECKING, NamedTuple

import jinja2
import numpy as np

from ..dtypes import Array
from ..errors import Error
from .records import leaves, type_name

if TYPE_CHECKING:
    from .tensor import Tensor

# Showing a tensor must stay cheap, so no more than this is read back.
_READ_ELEMENTS = 1 << 22
_EDGE = 5  # rows and columns shown at each end
# Colours are translucent and text inherits its own, so that light and dark themes both work.
_HTML = """<div style="font-family: monospace">
<div><b>Tensor</b> {{ facts | join(" · ") }}</div>
{% for note in notes %}<div style="opacity: 0.7">{{ note }}</div>{% endfor %}
{% if rows %}<table style="text-align: right; margin: 0.4em 0">
{% if columns %}<tr>{% for label in columns %}<th>{{ label }}</th>{% endfor %}</tr>{% endif %}
{% for label, cells in rows %}<tr>{% if label is not none %}<th>{{ label }}</th>{% endif %}
{% for text, colour in cells %}<td style="background: {{ colour }}">{{ text }}</td>{% endfor %}
</tr>{% endfor %}
</table>{% endif %}
</div>"""


class Summary(NamedTuple):
    """`min`, `max` and `mean` are of the finite values, and None if there are none."""

    min: float | None
    max: float | None
    mean: float | None
    nan: int
    infinite: int

    def __str__(self) -> str:
        figures = [(name, getattr(self, name)) for name in ("min", "max", "mean")]
        parts = [f"{name} {_text(value)}" for name, value in figures if value is not None]
        counts = {"NaN": self.nan, "infinite": self.infinite}
        parts += [f"{count:,} {name}" for name, count in counts.items() if count]
        return ", ".join(parts) or "empty"


def summarize(values: Array) -> Summary:
    finite, nan = values[np.isfinite(values)], int(np.isnan(values).sum())
    infinite = values.size - finite.size - nan
    if not finite.size:
        return Summary(None, None, None, nan, infinite)
    mean = finite.mean(dtype="float64").item()
    return Summary(finite.min().item(), finite.max().item(), mean, nan, infinite)


def tensor_html(tensor: "Tensor") -> str:
    facts = [f"shape {tensor.shape}", type_name(tensor.dtype), tensor._context.adapter.name]
    facts[2:2] = ["requires_grad"] * tensor.requires_grad
    page = jinja2.Environment(autoescape=True).from_string(_HTML)
    whole = tensor._count <= _READ_ELEMENTS
    try:
        # Peeking leaves a device's fault for the program's own next read to raise.
        values = tensor.read()._peek() if whole else _start_of(tensor)
    except Error as error:
        return page.render(facts=facts, notes=[error])
    if values.dtype.names:
        notes = [f"{name}: {summarize(field)}" for name, field in leaves(values)]
        first = [] if whole else [f"the first {values.size:,} records"]
        return page.render(facts=facts, notes=first + notes)
    summary = summarize(values)
    notes = [str(summary) if whole else f"the first {values.size:,} values: {summary}"]
    if not values.size:
        return page.render(facts=facts, notes=notes)
    if values.ndim > 2:
        notes.append(f"[{'0, ' * (values.ndim - 2)}:, :]")
    matrix = np.atleast_2d(values[(0,) * max(values.ndim - 2, 0)])
    scale = max(abs(summary.min or 0), abs(summary.max or 0)) or 1
    columns = _ends(matrix.shape[1])
    rows = [
        (
            _label(row) if values.ndim > 1 else None,
            [_cell(matrix, row, column, scale) for column in columns],
        )
        for row in _ends(matrix.shape[0])
    ]
    labels = [""] * (values.ndim > 1) + [_label(column) for column in columns]
    return page.render(facts=facts, notes=notes, rows=rows, columns=values.ndim and labels)


def _start_of(tensor: "Tensor") -> Array:
    """The leading rows, or the start of the first if that alone is too long."""
    width = tensor._shape[-1]
    shape = (_READ_ELEMENTS // width, width) if width <= _READ_ELEMENTS else (_READ_ELEMENTS,)
    start = tensor._reshaped((tensor._count,)).span(0, math.prod(shape))._reshaped(shape)
    return start._read(unwritten_too=True)._peek()


def _ends(count: int) -> list[int | None]:
    if count <= 2 * _EDGE + 1:
        return [*range(count)]
    return [*range(_EDGE), None, *range(count - _EDGE, count)]


def _label(index: int | None) -> str:
    return "…" if index is None else str(index)


def _cell(matrix: Array, row: int | None, column: int | None, scale: float) -> tuple[str, str]:
    if row is None or column is None:
        return "…", "none"
    value = matrix[row, column].item()
    if not math.isfinite(value):
        return _text(value), "rgba(255, 0, 0, 0.6)"
    hue = "66, 133, 244" if value < 0 else "245, 150, 30"
    return _text(value), f"rgba({hue}, {0.5 * abs(value) / scale:.2f})"


def _text(value: float) -> str:
    return f"{value:.5g}" if isinstance(value, float) else str(value)
