"""Where snapshots lie, and which of them a pytest run wrote, used or left unused."""

import re
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from ._devices import target_of

_FOLDER = "gpu_snapshots"
_WORKER_KEY = "webgpu_ops_snapshots"
_LONGEST_NAME = 60


def snapshot_path(item: pytest.Item, name: str) -> Path:
    return _folder(item.path) / f"{_stem(item)}.{_file_name(name)}.npz"


class SnapshotUse:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._collected: dict[Path, list[pytest.Item]] = {}
        self._passed: set[pytest.Item] = set()
        # Paths as text, which xdist can send.
        self.files: dict[str, set[str]] = {"written": set(), "used": set(), "doubtful": set()}

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected.setdefault(item.path, []).append(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if report.when == "call" and report.passed:
            self._passed.add(item)
        elif not report.passed and "gpu_snapshot" in getattr(item, "fixturenames", ()):
            # It stopped early, so any of its snapshots may be needed.
            self.files["used"].update(map(str, _folder(item.path).glob(f"{_stem(item)}.*.npz")))
        return report

    def pytest_sessionfinish(self) -> None:
        self.files["doubtful"].update(map(str, self._unused_unless_seen()))
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[_WORKER_KEY] = self.files

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        for kind, paths in getattr(node, "workeroutput", {}).get(_WORKER_KEY, {}).items():
            self.files[kind] |= paths

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        unused = self.files["doubtful"] - self.files["used"]
        for title, paths in (("written", self.files["written"]), ("unused", unused)):
            if paths:
                terminalreporter.section(f"gpu snapshots: {len(paths)} {title}")
            for path in sorted(paths):
                start = self._config.invocation_params.dir
                shown = Path(path).relative_to(start) if Path(path).is_relative_to(start) else path
                terminalreporter.write_line(str(shown))

    def _unused_unless_seen(self) -> Iterator[Path]:
        """The snapshots of tests that passed, and of tests and test files that are gone."""
        config = self._config
        collected_all = not config.getoption("lf", False) and not any(
            "::" in a for a in config.args
        )
        for root in {module.parent / _FOLDER for module in self._collected}:
            for folder in root.glob("*"):
                module = root.parent / f"{folder.name}.py"
                items = self._collected.get(module, [])
                known = {_stem(item) for item in items}
                passed = {_stem(item) for item in items if item in self._passed}
                for file in folder.glob("*.npz"):
                    owner = file.name.partition(".")[0]
                    test_is_gone = collected_all and items and owner not in known
                    if owner in passed or test_is_gone or not module.exists():
                        yield file


USE = pytest.StashKey[SnapshotUse]()


def _folder(module: Path) -> Path:
    return module.parent / _FOLDER / module.stem


def _stem(item: pytest.Item) -> str:
    """The test's name without its device: all devices share one snapshot."""
    name = item.name
    if target := target_of(item):
        device = re.escape(target.id)
        name = re.sub(rf"\[{device}\]|(?<=\[){device}-|-{device}(?=[-\]])", "", name, count=1)
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return _file_name("::".join([*classes, name]))


def _file_name(text: str) -> str:
    """Safe on any file system, and distinct even where letter case is ignored."""
    safe = re.sub(r"[^a-z0-9_]+", "-", text.lower())[:_LONGEST_NAME].strip("-")
    checksum = zlib.crc32(text.encode(errors="backslashreplace"))
    return text if safe == text else f"{safe}-{checksum:08x}"
