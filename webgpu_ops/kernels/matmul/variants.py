"""The variants of a matrix product, and which products each is for."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ...runtime.context import DeviceContext
from ..variants import MANY_REGISTERS, Family, Variant, if_tuned


class Problem(NamedTuple):
    batch: int
    m: int
    n: int
    k: int
    b_along: str = "n"  # the axis, "k" or "n", along which b lies next to itself in memory
    half: bool = False  # whether a and b are both float16

    @property
    def work(self) -> int:
        return math.prod(self[:4])


class Tiling(NamedTuple):
    """The templates' headers explain these fields."""

    template: str
    workgroupSize: int
    tile_rows: int
    tile_columns: int
    rows: int = 1
    quads: int = 1
    depth: int = 4
    lanes: int = 1
    shuffle: bool = False
    half: bool = False

    @property
    def a_rows(self) -> int:
        """How many neighbouring rows of a one invocation loads."""
        return self.rows // self.workgroupSize if self.shuffle else self.rows


_Planner = Callable[[DeviceContext, Problem], Tiling | None]
# These spend an instruction on widening an f16, so it is best done once, as a tile is staged.
_WIDEN_APART = ("nvidia", "intel")


def _registers(rows: int, quads: int, depth: int = 4, size: int = 8) -> _Planner:
    plan = Tiling("matmul/registers", size, rows, size * 4 * quads, rows, quads, depth)
    return lambda *_: plan


def _shuffle(rows: int, depth: int = 4) -> _Planner:
    def plan(context: DeviceContext, problem: Problem) -> Tiling | None:
        lanes = context._traits.subgroup_lanes
        if lanes not in (4, 8, 16):
            return None
        # Every lane loads at least one row, and twice the lanes take half the columns each.
        tall, quads = (2 * rows, 1) if lanes == 16 else (rows, 2)
        columns = 4 * quads * lanes
        return Tiling("matmul/registers", lanes, tall, columns, tall, quads, depth, shuffle=True)

    return plan


def _tall_shuffle(context: DeviceContext, problem: Problem) -> Tiling | None:
    """A third fewer loads for each product, and three times as long to compile."""
    pays = context._traits.slow_loads and context._traits.subgroup_lanes < 16
    return _shuffle(64, 8)(context, problem) if pays else None


def _row_of_dots(context: DeviceContext, problem: Problem) -> Tiling | None:
    lanes = context._traits.subgroup_lanes
    return Tiling("matmul/dots", lanes, 1, 8, 1, 2, 8, lanes) if lanes in (4, 8, 16) else None


def _thin(rows: int, along_k: tuple[int, int], along_n: tuple[int, int]) -> _Planner:
    """Each pair is the lanes that share a sum and the tile's columns, for one layout of b."""

    def plan(context: DeviceContext, problem: Problem) -> Tiling | None:
        lanes, columns = along_k if problem.b_along == "k" else along_n
        size = lanes * columns // 4
        chosen = Tiling("matmul/thin", size, rows, columns, rows, lanes=lanes)
        return _if_it_fits(context, chosen, 16 * rows * size)

    return plan


def _tiled(tile: tuple[int, int], each: tuple[int, int], depth: int) -> _Planner:
    """`tile` is a workgroup's rows and columns of c, and `each` an invocation's."""

    def plan(context: DeviceContext, problem: Problem) -> Tiling | None:
        half = problem.half and "shader-f16" in context.features
        half &= context._traits.vendor not in _WIDEN_APART
        size, width = math.prod(tile) // math.prod(each), 2 if half else 4
        # A tile that would fill workgroup memory has no room for its padding, so it takes half.
        full = sum(tile) * depth * width == context.limits["max-compute-workgroup-storage-size"]
        steps = depth // 2 if full else depth
        chosen = Tiling("matmul/tiled", size, *tile, each[0], each[1] // 4, steps, half=half)
        return _if_it_fits(context, chosen, (sum(tile) + 8) * steps * width)

    return plan


def _if_it_fits(context: DeviceContext, plan: Tiling, workgroup_bytes: int) -> Tiling | None:
    limits = context.limits
    most = limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"]
    enough_memory = workgroup_bytes <= limits["max-compute-workgroup-storage-size"]
    return plan if enough_memory and plan.workgroupSize <= min(most) else None


def _short(planner: _Planner) -> _Planner:
    """For tiles of few rows: a large product with many rows would only waste the tuner's time."""
    return lambda context, p: None if p.m > 64 and p.work > 1 << 24 else planner(context, p)


def _skinny(rows: int, columns: int = 32) -> Callable[[Problem], bool]:
    """Few rows times a matrix, as in generation: all the time goes into reading b once."""
    return lambda p: p.m <= rows and p.n >= columns and p.n * p.k >= 1 << 16


def _few_sums(rows: int) -> Callable[[Problem], bool]:
    return lambda p: p.m <= rows and p.n <= 16 and p.k >= 512


def _few_rows(rows: int) -> Callable[[Problem], bool]:
    return lambda p: p.m <= rows and p.k >= 32


def _large(p: Problem) -> bool:
    """Whether a product repays a CPU driver's second or two of compiling a wide tile."""
    return p.m > 8 and p.n > 8 and p.work >= 1 << 20


def _huge(p: Problem) -> bool:
    return _large(p) and p.m >= 64 and min(p.n, p.k) >= 128 and p.work >= 1 << 26


def _fills_gpu(p: Problem) -> bool:
    return min(p.m, p.n) >= 128 and p.batch * p.m * p.n >= 1 << 20


def _wide_tile(
    tile: tuple[int, int], depth: int, suits: Callable[[Problem], bool] = if_tuned
) -> Variant[Problem, Tiling]:
    """With 64 sums for each invocation."""
    name = f"tiled-{tile[0]}x{tile[1]}x{depth}-8x8"
    plan = _tiled(tile, (8, 8), depth)
    return Variant(name, "gpu", plan, suits, lambda vendor, _: vendor not in MANY_REGISTERS)


def _long_dots(p: Problem) -> bool:
    return _skinny(1)(p) and p.k >= 256 and p.b_along == "k"


def _long_rows(columns: int) -> Callable[[Problem], bool]:
    """Each row of b is then a stream of its own, which the processor prefetches only if wide."""
    return lambda p: _skinny(1, columns)(p) and p.b_along == "n" and p.n * p.k >= 1 << 20


# A tile's name gives its rows, columns and depth, then the sums of one invocation.
MATMUL: Family[Problem, Tiling] = Family(
    "matmul",
    [
        Variant("dot", "cpu", _short(_thin(1, (8, 4), (8, 4))), _few_sums(1)),
        Variant("dots", "cpu", _short(_thin(4, (8, 4), (8, 4))), _few_sums(16)),
        Variant("row-dots", "cpu", _short(_row_of_dots), _long_dots),
        Variant("row-512", "cpu", _short(_registers(1, 16)), _long_rows(3072)),
        Variant("row-256", "cpu", _short(_registers(1, 8)), _long_rows(256)),
        Variant("row-128", "cpu", _short(_registers(1, 4, 8)), _skinny(1, 256)),
        Variant("row", "cpu", _short(_registers(1, 2)), lambda p: p.m == 1),
        Variant("shuffle-8", "cpu", _short(_shuffle(8, 8)), _skinny(8)),
        Variant("shuffle-16", "cpu", _short(_shuffle(16, 8)), _skinny(16)),
        Variant("shuffle-64", "cpu", _tall_shuffle, _huge),
        Variant("shuffle", "cpu", _shuffle(32), _large),
        Variant("registers-4", "cpu", _short(_registers(4, 4)), _skinny(8)),
        Variant("registers", "cpu", _registers(16, 2), _large),
        Variant("thin-1", "gpu", _short(_thin(1, (32, 16), (32, 32))), _few_rows(1)),
        Variant("thin-4", "gpu", _short(_thin(4, (32, 16), (32, 32))), _few_rows(4)),
        Variant("thin-8", "gpu", _short(_thin(8, (32, 16), (16, 32))), _few_rows(16)),
        _wide_tile((128, 128), 16, _fills_gpu),
        Variant("tiled-128x64x16-8x4", "gpu", _tiled((128, 64), (8, 4), 16), _fills_gpu),
        Variant("tiled-64x64x16-8x4", "gpu", _tiled((64, 64), (8, 4), 16), lambda p: p.m > 32),
        Variant("tiled-32x64x16-4x4", "gpu", _tiled((32, 64), (4, 4), 16), lambda p: p.m > 8),
        # More workgroups, each one wave of AMD's; and longer runs of b with fewer lanes to add up.
        Variant("thin-1-narrow", "gpu", _short(_thin(1, (64, 4), (16, 16))), if_tuned),
        Variant("thin-1-wide", "gpu", _short(_thin(1, (16, 64), (8, 128))), if_tuned),
        Variant("thin-16", "gpu", _short(_thin(16, (16, 32), (8, 64))), if_tuned),
        # Less memory, fewer barriers, or more tiles.
        _wide_tile((128, 128), 8),
        _wide_tile((128, 128), 32),
        _wide_tile((128, 64), 16),
        _wide_tile((64, 64), 8),
        # Small workgroups, of which more fit one of Apple's cores.
        Variant("tiled-32x32x16-4x4", "gpu", _tiled((32, 32), (4, 4), 16), if_tuned),
        # Few registers for each invocation, as on Intel.
        Variant("tiled-64x64x32-4x4", "gpu", _tiled((64, 64), (4, 4), 32), if_tuned),
        Variant("small", "any", _registers(4, 1, size=32)),
    ],
)
