"""Keep a block's dispatches, to run them again without the Python that made them."""

from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Self

from ...backends.interface import Buffer, Clear, Command, Dispatch, Script, Write
from ...errors import ArgumentError
from .. import operators
from ..queue import share_of_batch
from ..tensor import Tensor
from .trace import TAPE, Call, Tape

if TYPE_CHECKING:
    from ...export.portable import Portable
    from ..context import Context


class Recording:
    """Made by `Context.record`, for a `with` block. It holds the memory that the block used."""

    def __init__(self, context: "Context") -> None:
        self._context = context
        self._tape = Tape(context._queue)
        self._commands: list[Command] | None = None
        self._uploads: dict[Buffer, int] = {}
        self._entered = False

    def __enter__(self) -> Self:
        self._context._queue.check_open()
        if self._entered:
            raise ArgumentError("a recording takes one block; call ctx.record() again")
        if (other := TAPE.get()) is not None and other.queue is not None:
            raise ArgumentError("record: another recording's block is still open")
        self._entered, self._token = True, TAPE.set(self._tape)
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        tape = self._tape
        tape.queue = None
        TAPE.reset(self._token)
        if kind is not None:
            self._tape = Tape(self._context._queue)
            return
        tape.calls = [call for call in tape.calls if not self._fills_constant(call)]
        repeated = (command for command in tape.commands if not self._fills_constant(command))
        self._commands = list(_with_scripts(repeated))
        tape.commands = []
        tape.grads.note_end(tape)
        overwritten = (tape.uploaded - tape.constant) & tape.held.keys()
        self._uploads = {buffer: tape.held[buffer].uploads for buffer in overwritten}

    def __del__(self) -> None:
        self._tape.queue = None  # Ctrl-C can stop a `with` statement from calling __exit__.

    def replay(self) -> None:
        """Queue the block's work again, on the same tensors with their present contents."""
        self._check_ready("replay")
        self._tape.grads.check()
        for prepare in self._tape.before_replay:
            prepare()
        self._tape.grads.restore()
        self._run()
        for storage in self._tape.written:
            storage.version += 1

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
        self._check_ready("export")
        operators.above("export").export(self, path, inputs, outputs, tolerance)

    def __repr__(self) -> str:
        if self._commands is None:
            return "Recording(unfinished)"
        count = sum(len(each.dispatches) for each in self._commands if type(each) is Script)
        return f"Recording({count} dispatches)"

    def _portable(self) -> "Portable":
        from ...export.portable import plan_for_browsers

        return plan_for_browsers(self)

    def _run(self) -> None:
        queue = self._context._queue
        with queue.lock:  # Another thread's replay would use the same temporaries.
            for command in self._commands or ():
                queue.append(command, can_fault=self._tape.can_fault)

    def _check_ready(self, action: str) -> None:
        self._context._queue.check_open()
        if self._commands is None:
            raise ArgumentError(f"{action}: the recording's block has not ended, or it raised")
        if self._context._queue.tape() is not None:
            raise ArgumentError(f"{action} cannot be part of another recording")
        for buffer, uploads in self._uploads.items():
            if self._tape.held[buffer].uploads != uploads:
                raise ArgumentError(
                    f"{action} would undo a write: the block itself uploads that tensor, and then "
                    "changes it. Make the tensor before the block."
                )

    def _fills_constant(self, command: Command | Call) -> bool:
        """Such a tensor keeps its contents, so a later `write` can replace them."""
        if type(command) is Write:
            return command.buffer in self._tape.constant
        return type(command) is Clear and command.range.buffer in self._tape.constant


def _with_scripts(commands: Iterable[Command]) -> Iterator[Command]:
    """The commands, with each run of dispatches joined into scripts of about one batch."""
    run: list[Dispatch] = []
    load = 0.0
    for command in commands:
        if run and (load >= 1 or type(command) is not Dispatch):
            yield Script(tuple(run), load)
            run, load = [], 0.0
        if type(command) is Dispatch:
            run.append(command)
            load += share_of_batch(command)
        else:
            yield command
    if run:
        yield Script(tuple(run), load)
