"""A device that runs nothing and keeps its commands: for exports, and tests of the host's work.

Its reads give zeros, so it has no name that users could pass. Open it by its `ADAPTER`.
"""

from collections.abc import Callable
from dataclasses import dataclass

from .interface import (
    BROWSER_LIMITS,
    OPTIONAL_FEATURES,
    Adapter,
    Clear,
    Command,
    CopyTexels,
    Dispatch,
    Outcome,
    Read,
    Script,
    Shader,
    TextureLayout,
    Write,
)

ADAPTER = Adapter(
    name="no device",
    backend="null",
    kind="unknown",
    driver="",
    features=OPTIONAL_FEATURES - {"timestamp-query"},
    limits=dict.fromkeys(BROWSER_LIMITS, 1 << 40),
)


@dataclass(eq=False)
class NullBuffer:
    size: int


@dataclass(eq=False)
class NullTexture:
    layout: TextureLayout


class NullDevice:
    def __init__(self) -> None:
        self.commands: list[Dispatch | Write | Clear | CopyTexels] = []

    def create_buffer(self, size: int) -> NullBuffer:
        return NullBuffer(size)

    def create_texture(self, layout: TextureLayout) -> NullTexture:
        return NullTexture(layout)

    def validate(self, source: str) -> None:
        pass

    def create_pipeline(self, shader: Shader) -> None:
        return None

    def submit(self, commands: list[Command], done: Callable[[Outcome], None]) -> None:
        for command in commands:
            if isinstance(command, Script):
                self.commands += command.dispatches
            elif isinstance(command, Dispatch | Write | Clear | CopyTexels):
                self.commands.append(command)
        results = [bytearray(each.range.size) for each in commands if type(each) is Read]
        commands.clear()
        done(results)

    def close(self) -> None:
        pass


def adapters() -> list[Adapter]:
    return [ADAPTER]


def open_device(adapter: Adapter, features: frozenset[str]) -> NullDevice:
    return NullDevice()
