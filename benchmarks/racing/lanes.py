"""Each contestant runs in a process of its own, so a crash or a hang costs only its entry."""

import gc
import multiprocessing
import time
from importlib import import_module
from typing import Any

from webgpu_ops.dtypes import Array

from .cases import Unable, Way, Ways, all_cases

# Each contestant's module, and the arguments of its class there.
CONTESTANTS: dict[str, tuple[str, ...]] = {
    "webgpu-ops": ("ours",),
    "tinygrad": ("with_tinygrad",),
    "onnxruntime": ("with_onnx",),
    "torch-cpu": ("with_torch", "cpu"),
    "torch-cuda": ("with_torch", "cuda"),
    "torch-mps": ("with_torch", "mps"),
}


class Runner:
    """The side of a lane that is in the contestant's process."""

    def start(self, name: str) -> dict[str, str]:
        module, *arguments = CONTESTANTS[name]
        self._contestant = import_module(f".{module}", __package__).Contestant(*arguments)
        return {"version": self._contestant.version, "device": self._contestant.device}

    def load(self, key: str, quick: bool) -> list[str]:
        """The names of the contestant's ways to do the case."""
        self._builders: Ways = {}
        self._ways: dict[str, Way] = {}
        gc.collect()
        self._case = case = next(case for case in all_cases(quick) if case.key == key)
        self._builders = getattr(self._contestant, case.kind)(case, *case.inputs())
        return list(self._builders)

    def warm_up(self, way: str) -> tuple[float, list[Array]]:
        """The first call compiles and captures. Gives the second one's time and results."""
        self._ways[way] = self._builders[way]()
        self._timed(way)
        seconds, result = self._timed(way)
        if fetch := self._ways[way].fetch:
            return seconds, fetch(result)
        results = result if isinstance(result, list) else [result]
        return seconds, [self._contestant.to_host(each) for each in results]

    def time(self, way: str) -> float:
        return self._timed(way)[0]

    def _timed(self, way: str) -> tuple[float, Any]:
        run, start = self._ways[way].run, time.perf_counter()
        for _ in range(self._case.calls):
            result = run()
        self._contestant.wait()
        return (time.perf_counter() - start) / self._case.calls, result


def _reason(error: Exception) -> str:
    """ONNX Runtime puts C++ signatures before the cause, so a long message keeps its end."""
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text if len(text) <= 160 else '…' + text[-160:]}"


def _serve(pipe: Any) -> None:
    runner = Runner()
    try:
        while True:
            method, arguments = pipe.recv()
            try:
                pipe.send(getattr(runner, method)(*arguments))
            except Exception as error:  # Whatever stops a peer is reported as its reason.
                pipe.send(error if isinstance(error, Unable) else Unable(_reason(error)))
    except (EOFError, BrokenPipeError, KeyboardInterrupt):
        pass


class Lane:
    def __init__(self, name: str, patience: float) -> None:
        self.name, self._patience = name, patience
        self._start()

    def ask(self, method: str, *arguments: Any) -> Any:
        """Call a method of the `Runner`. Raises `Unable`."""
        try:
            self._pipe.send((method, arguments))
            if not self._pipe.poll(self._patience):
                self.close()
                raise Unable(f"it gave no result within {self._patience:g} s")
            answer = self._pipe.recv()
        except (EOFError, OSError):
            self.close()
            raise Unable(f"its process ended with status {self._process.exitcode}") from None
        if isinstance(answer, Unable):
            raise answer
        return answer

    @property
    def alive(self) -> bool:
        return self._process.is_alive()

    def revive(self) -> None:
        if not self.alive:
            self._start()

    def close(self) -> None:
        self._pipe.close()
        self._process.join(5)
        self._process.kill()
        self._process.join()

    def _start(self) -> None:
        spawning = multiprocessing.get_context("spawn")
        self._pipe, theirs = spawning.Pipe()
        self._process = spawning.Process(target=_serve, args=(theirs,))
        self._process.start()
        theirs.close()
        try:
            self.about: dict[str, str] = self.ask("start", self.name)
        except BaseException:
            self.close()
            raise
