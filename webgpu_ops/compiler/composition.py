"""Read a view of a tensor that is never stored, straight from what it would be made of."""

from ..kernels.views import View, coalesce


def composed(outer: View, inner: View) -> View | None:
    """`outer` is a view of a contiguous copy of `inner`. None if no strides can say the same."""
    merged = coalesce({"inner": inner}, 0, len(inner.shape))["inner"]

    def digits(position: int) -> list[int]:
        """Its index along each of the merged axes. The first may be out of range."""
        found = []
        for size in merged.shape[:0:-1]:
            position, digit = divmod(position, size)
            found.append(digit)
        return [position, *found[::-1]]

    def address(index: list[int]) -> int:
        return sum(digit * stride for digit, stride in zip(index, merged.strides, strict=True))

    start = digits(outer.offset)
    lowest, highest, strides = list(start), list(start), []
    for size, stride in zip(outer.shape, outer.strides, strict=True):
        step = [0] * len(start)
        if size > 1:
            step = [b - a for a, b in zip(start, digits(outer.offset + stride), strict=True)]
        strides.append(address(step))
        for axis, change in enumerate(step):
            (highest if change > 0 else lowest)[axis] += (size - 1) * change
    # A walk that stays inside each axis never carries into the next, and so is linear.
    if min(lowest) < 0 or any(top >= size for top, size in zip(highest, merged.shape, strict=True)):
        return None
    return View(inner.tensor, outer.shape, tuple(strides), merged.offset + address(start))
