"""The devices of a pytest run: choosing, opening and naming them, and checking them after tests."""

import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from types import TracebackType
from typing import TYPE_CHECKING, Any

import pytest

from ..errors import DeviceError, Error, SanitizerError

if TYPE_CHECKING:
    from ..context import Context

MARKER = "gpu_features"
_FIXTURE = "_gpu_target"
_HEADER_KEY = "webgpu_ops_devices"
_MOST_PENDING = 20


@dataclass(eq=False)
class Target:
    label: str
    options: dict[str, Any]  # the arguments of Context
    opened: "Context | None" = None
    failure: str | None = None

    @property
    def id(self) -> str:
        return f"gpu={self.label}"

    def context(self) -> "Context":
        self._open()
        if self.opened is None:
            pytest.fail(f"{self.id}: {self.failure}", pytrace=False)
        return self.opened

    def describe(self) -> str:
        self._open()
        if self.opened is None:
            return f"{self.id}: unusable: {self.failure}"
        notes = ["browser limits"] * (self.options["limits"] == "browser")
        notes += ["sanitized"] * self.options["sanitize"]
        return ", ".join([f"{self.id}: {self.opened.adapter}", *notes])

    def close(self) -> None:
        if self.opened is not None:
            self.opened.close()
            self.opened = None

    def _open(self) -> None:
        from ..context import Context

        if self.opened is None and self.failure is None:
            try:
                self.opened = Context(**self.options)
            except Error as error:
                self.failure = str(error)


class Devices:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._wanted: list[str] = config.getoption("gpu") or config.getini("gpu")
        limits = (config.getoption("gpu_limits") or config.getini("gpu_limits")).lower()
        if limits not in ("adapter", "browser"):
            raise pytest.UsageError(f"--gpu-limits must be 'adapter' or 'browser', not {limits!r}")
        sanitize = config.getoption("gpu_sanitize") or config.getini("gpu_sanitize")
        self._shared = {"limits": limits, "sanitize": bool(sanitize)}
        self._targets: list[Target] = []
        self._header: list[str] = []
        self._header_shown = False

    def targets(self) -> list[Target]:
        if not self._targets:
            chosen = _choose(self._wanted or ["default"])
            # Snapshots come from one device, or the last to run would decide them.
            for label, options in chosen[: 1 if self._config.option.gpu_update else None]:
                self._targets.append(Target(label, options | self._shared))
        return self._targets

    def only_target(self) -> Target:
        if len(self.targets()) > 1:
            pytest.fail("to run on several devices, a test must take `gpu` as an argument", False)
        return self.targets()[0]

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if _FIXTURE in metafunc.fixturenames and len(targets := self.targets()) > 1:
            ids = [target.id for target in targets]
            metafunc.parametrize(_FIXTURE, targets, indirect=True, ids=ids, scope="session")

    # With no --gpu, only collection tells whether the suite needs a device. Under xdist only the
    # workers collect, so their lines come at the end.
    def pytest_report_header(self) -> list[str]:
        return self._unshown_header() if self._wanted else []

    def pytest_report_collectionfinish(self, items: Sequence[pytest.Item]) -> list[str]:
        return self._unshown_header() if any(map(_uses_gpu, items)) else []

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._header += getattr(node, "workeroutput", {}).get(_HEADER_KEY, [])

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in () if self._header_shown else dict.fromkeys(self._header):
            terminalreporter.write_line(line)

    def pytest_sessionfinish(self) -> None:
        if hasattr(self._config, "workeroutput"):
            lines = [target.describe() for target in self._targets if target.opened]
            self._config.workeroutput[_HEADER_KEY] = lines

    def pytest_unconfigure(self) -> None:
        for target in self._targets:
            target.close()

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Runs before the fixtures, which might compile a kernel that needs the feature."""
        if not (markers := list(item.iter_markers(MARKER))):
            return
        from ..backends.interface import OPTIONAL_FEATURES

        known = sorted(OPTIONAL_FEATURES)
        names = [name for marker in markers for name in (*marker.args, *marker.kwargs)]
        if not names or any(name not in known for name in names):
            pytest.fail(f"{MARKER} takes names from {known}, not {names}", pytrace=False)
        target = target_of(item) or self.only_target()
        if missing := set(names) - target.context().features:
            pytest.skip(f"{target.id} lacks {', '.join(sorted(missing))}")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        return (yield from self._then_settle(item))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        return (yield from self._then_settle(item))

    def _then_settle(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """A fault waits for the next read, which must not be left to the next test."""
        __tracebackhide__ = True
        try:
            result = yield
        except (Exception, pytest.fail.Exception, pytest.skip.Exception) as failure:
            if isinstance(failure, SanitizerError):
                _drop_library_frames(failure.__traceback__)
            pending = self._pending(item)
            if pending and isinstance(failure, pytest.skip.Exception):
                raise pending from None
            if pending:
                failure.add_note(f"The device also reported: {pending}")
            raise
        if pending := self._pending(item):
            raise pending
        return result

    def _pending(self, item: pytest.Item) -> Error | None:
        __tracebackhide__ = True
        if not (opened := [target for target in self._targets if target.opened]):
            return None
        from ..context import Context

        values = [*(target.opened for target in opened), *getattr(item, "funcargs", {}).values()]
        contexts = {value: None for value in values if isinstance(value, Context)}
        errors = [error for each in contexts if not each._queue.closed for error in _faults(each)]
        for target in opened:
            if target.opened and target.opened._queue.closed:
                target.opened, target.failure = None, f"{item.nodeid} closed the shared Context"
                errors.append(DeviceError("a test must not close `gpu`, which all tests share"))
        for later in errors[1:]:
            errors[0].add_note(f"The device also reported: {later}")
        return errors[0].with_traceback(None) if errors else None

    def _unshown_header(self) -> list[str]:
        if self._header_shown or hasattr(self._config, "workerinput"):
            return []
        self._header_shown = True
        lines = [target.describe() for target in self.targets()]
        if self._config.pluginmanager.has_plugin("dsession"):  # xdist's controller runs no test.
            for target in self._targets:
                target.close()
        return lines


DEVICES = pytest.StashKey[Devices]()


def target_of(item: pytest.Item) -> Target | None:
    """None unless the test runs on several."""
    return item.callspec.params.get(_FIXTURE) if hasattr(item, "callspec") else None


def _uses_gpu(item: pytest.Item) -> bool:
    return _FIXTURE in getattr(item, "fixturenames", ())


def _drop_library_frames(entry: TracebackType | None) -> None:
    """End at the user's line. How the read came to see the fault says nothing about it."""
    last = None
    while entry:
        module = entry.tb_frame.f_globals.get("__name__", "")
        if module.partition(".")[0] not in ("webgpu_ops", "concurrent"):
            last = entry
        entry = entry.tb_next
    if last:
        last.tb_next = None


def _faults(context: "Context") -> list[Error]:
    found: dict[str, Error] = {}
    while len(found) < _MOST_PENDING and (error := context.submit().exception()):
        if not isinstance(error, Error) or str(error) in found:  # A lost device fails for good.
            break
        found[str(error)] = error
    return list(found.values())


def _choose(wanted: list[str]) -> list[tuple[str, dict[str, Any]]]:
    """Each target's label, and the arguments that select it."""
    from ..backends import BROWSERS

    chosen: list[tuple[str, dict[str, Any]]] = []
    for name in dict.fromkeys(each.strip().lower() for each in wanted):
        if name == "all":
            from ..runtime.adapters import adapters

            found = [(f"{a.name.split('(')[0]} {a.backend}", {"adapter": a}) for a in adapters()]
            # With no adapter there must still be a target, for the tests to fail on.
            chosen += found or [(name, {})]
        elif name in BROWSERS:
            chosen.append((name, {"backend": name}))
        else:
            chosen.append((name, {} if name in ("default", "wgpu") else {"adapter": name}))
    labels = [re.sub(r"[^a-z0-9.]+", "_", label.lower()).strip("_") for label, _ in chosen]
    return [
        (f"{label}_{index}" if labels.count(label) > 1 else label, options)
        for index, (label, (_, options)) in enumerate(zip(labels, chosen, strict=True))
    ]
