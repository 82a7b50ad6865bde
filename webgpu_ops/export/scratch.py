"""Find the bytes that a module's work overwrites before it reads them."""

from ..backends.interface import Buffer
from .portable import contents_of
from .program import Program


def starting_contents(program: Program) -> dict[Buffer, bytearray]:
    queue = program.recordings[0]._context._queue
    return {buffer: contents_of(queue, each) for buffer, each in program.state.items()}
