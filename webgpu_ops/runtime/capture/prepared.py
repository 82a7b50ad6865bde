"""A plan's commands, with numbers where each run puts its own buffers and values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from ...backends.interface import Buffer, Command, CopyTexels, Dispatch, Range, Script, View
from .steps import Fill

# Of a batch. A dispatch in a script costs the host a quarter of another.
_LEAST_LOAD = 1 / 512


class OpenDispatch(NamedTuple):
    """A dispatch whose buffers, and some of whose uniforms, are given by their numbers."""

    dispatch: Dispatch
    ranges: list[tuple[int, int, int]]
    block: int  # the one block of uniforms that has variables
    patches: list[tuple[Callable[..., None], int, int]]  # a packer, an offset and a number

    def filled(self, buffers: list[Buffer], values: Sequence[float]) -> Dispatch:
        (pipeline, _, uniforms, workgroups, shader, load, _, _, _), places, block, patches = self
        if patches:
            data = bytearray(uniforms[block])
            for pack, offset, number in patches:
                pack(data, offset, values[number])
            uniforms = (*uniforms[:block], bytes(data), *uniforms[block + 1 :])
        ranges = tuple([Range(buffers[number], offset, size) for number, offset, size in places])
        return Dispatch(pipeline, ranges, uniforms, workgroups, shader, load)

    def varies(self, given: int) -> bool:
        """Whether it takes a value, or one of the first `given` buffers."""
        return bool(self.patches) or any(number < given for number, _, _ in self.ranges)


class OpenResources(NamedTuple):
    """A dispatch that also has textures, uniforms from tensors or an indirect grid."""

    plain: OpenDispatch
    numbers: dict[Buffer, int]  # of the buffers in those

    def filled(self, buffers: list[Buffer], values: Sequence[float]) -> Command:
        def moved(each: Any) -> Any:
            is_memory = isinstance(each, Range | View)
            return each._replace(buffer=buffers[self.numbers[each.buffer]]) if is_memory else each

        traced = self.plain.dispatch
        return self.plain.filled(buffers, values)._replace(
            textures=tuple(map(moved, traced.textures)),
            patches=tuple(each._replace(source=moved(each.source)) for each in traced.patches),
            indirect=moved(traced.indirect),
        )

    def varies(self, given: int) -> bool:
        return self.plain.varies(given) or any(each < given for each in self.numbers.values())


class OpenFill(NamedTuple):
    fill: Fill
    number: int

    def filled(self, buffers: list[Buffer], values: Sequence[float]) -> Command:
        return self.fill.rebound(lambda each: each.unowned(buffers[self.number])).command

    def varies(self, given: int) -> bool:
        return self.number < given


class OpenCopy(NamedTuple):
    copy: CopyTexels
    texture: int
    buffer: int

    def filled(self, buffers: list[Buffer], values: Sequence[float]) -> Command:
        rows = self.copy.range._replace(buffer=buffers[self.buffer])
        return self.copy._replace(texture=buffers[self.texture], range=rows)

    def varies(self, given: int) -> bool:
        return min(self.texture, self.buffer) < given


class Closed(NamedTuple):
    """A command that is the same in every run."""

    command: Command

    def filled(self, buffers: list[Buffer], values: Sequence[float]) -> Command:
        return self.command

    def varies(self, given: int) -> bool:
        return False


Prepared: TypeAlias = OpenDispatch | OpenResources | OpenFill | OpenCopy | Closed


def with_scripts(commands: Iterable[Prepared]) -> Iterator[Prepared]:
    """The commands, with each run of closed dispatches joined into scripts of about one batch."""
    run: list[Dispatch] = []
    load = 0.0
    for each in commands:
        dispatch = each.command if isinstance(each, Closed) else None
        if run and (load >= 1 or type(dispatch) is not Dispatch):
            yield Closed(Script(tuple(run), load))
            run, load = [], 0.0
        if type(dispatch) is Dispatch:
            run.append(dispatch)
            load += max(dispatch.load, _LEAST_LOAD)
        else:
            yield each
    if run:
        yield Closed(Script(tuple(run), load))
