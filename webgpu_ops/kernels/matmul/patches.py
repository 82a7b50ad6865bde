"""A right factor that is never stored: the patches of images. See shaders/matmul/patches."""

from typing import Any, NamedTuple


class Grid(NamedTuple):
    """An index that counts through planes, then rows, then columns, and where each step leads."""

    rows: int
    columns: int
    plane_stride: int
    row_step: int
    column_step: int


class Patches(NamedTuple):
    """b[k, n] is the pixel at the sum of where k and n lead, less the padding, or 0 outside.

    The view of b holds the images whole, and its address is k: 1 along k, and 0 along n.
    """

    k: Grid
    n: Grid
    height: int
    width: int
    top: int
    left: int

    def transposed(self) -> "Patches":
        return self._replace(k=self.n, n=self.k)

    def uniforms(self, first_column: int) -> dict[str, Any]:
        found: dict[str, Any] = {"first_column": first_column}
        for name, value in self._asdict().items():
            if isinstance(value, Grid):
                fields = value._asdict() | {
                    "per_row": 1 / value.rows,
                    "per_column": 1 / value.columns,
                }
                found |= {f"{name}_{field}": each for field, each in fields.items()}
            else:
                found[f"image_{name}"] = value
        return found
