"""What `pytest --gpu-cov` gathers from each process, and its reports."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from ..errors import ArgumentError
from ..files import checked_path, replacing
from ..runtime.sanitizer.coverage import Coverage, Item

_WORKER_KEY = "webgpu_ops_coverage"


@dataclass
class _File:
    """Each count is of the dispatches in which a line or a function ran."""

    lines: dict[int, int] = field(default_factory=dict)
    functions: dict[str, tuple[int, int]] = field(default_factory=dict)  # its line, and its count

    @property
    def ran(self) -> int:
        return sum(map(bool, self.lines.values()))

    def missing(self) -> Iterator[str]:
        for ran, run in itertools.groupby(self.lines, lambda line: bool(self.lines[line])):
            first, *rest = run
            if not ran:
                yield f"{first}-{rest[-1]}" if rest else str(first)


class CoverageReport:
    def __init__(self, config: pytest.Config, file: str) -> None:
        self._config = config
        self._folder = config.invocation_params.dir
        try:
            self._path = self._folder / checked_path(file, "--gpu-cov-file")
        except ArgumentError as error:
            raise pytest.UsageError(str(error)) from None
        self._outcome = ""
        self._outer, self._coverage = Coverage.active, Coverage()
        Coverage.active = self._coverage

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        counts, untraced = getattr(node, "workeroutput", {}).get(_WORKER_KEY, ({}, ()))
        self._coverage.add(counts)
        self._coverage.untraced.update(untraced)

    @pytest.hookimpl(trylast=True)  # after fixtures have ended
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        coverage = self._coverage
        coverage.wait()
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[_WORKER_KEY] = dict(coverage.counts), coverage.untraced
        elif not self._config.option.collectonly:
            try:
                with replacing(self._path) as temporary:
                    temporary.write_bytes(_lcov(self._files()).encode(errors="surrogateescape"))
                self._outcome = f"LCOV written to {self._shown(self._path)}"
            except ArgumentError as error:
                self._outcome = f"ERROR: --gpu-cov-file: {error}"
                session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._outcome:
            return
        terminalreporter.section("gpu coverage")
        lines = list(_table(files)) if (files := self._files()) else ["No shader file was loaded."]
        for name in sorted(self._coverage.untraced):
            if not name.startswith("<"):
                lines.append(f"Left out, as its lines cannot be traced to the template: {name}")
        if any(name.startswith("<") for name in self._coverage.untraced):
            lines.append("Shaders given as text are left out. To cover one, pass its Path.")
        for line in (*lines, self._outcome):
            terminalreporter.write_line(line)

    def pytest_unconfigure(self) -> None:
        Coverage.active = self._outer

    def _files(self) -> dict[str, _File]:
        files: dict[str, _File] = {}
        counts: Mapping[Item, int] = self._coverage.counts
        for (path, line, function), count in sorted(counts.items()):
            file = files.setdefault(path, _File())
            if function:  # A template may define one name in several places.
                first, earlier = file.functions.get(function, (line, 0))
                file.functions[function] = first, earlier + count
            else:
                file.lines[line] = count
        return {self._shown(Path(path)): file for path, file in files.items()}

    def _shown(self, path: Path) -> str:
        folder = self._folder.resolve()
        return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


def _table(files: Mapping[str, _File]) -> Iterator[str]:
    width = max(map(len, [*files, "Shader"]))

    def row(name: str, lines: int, ran: int, missing: str = "") -> str:
        # Rounded down, so that 100% means all.
        return (
            f"{name:<{width}}  {lines:>5}  {ran:>5}  {100 * ran // lines:>4}%  {missing}".rstrip()
        )

    yield f"{'Shader':<{width}}  Lines    Ran  Cover  Missing"
    for name, file in files.items():
        yield row(name, len(file.lines), file.ran, ", ".join(file.missing()))
    yield row(
        "TOTAL", sum(len(x.lines) for x in files.values()), sum(x.ran for x in files.values())
    )


def _lcov(files: Mapping[str, _File]) -> str:
    records = []
    for name, file in files.items():
        functions = file.functions.items()
        records += [
            f"SF:{name}",
            *(f"FN:{line},{function}" for function, (line, _) in functions),
            *(f"FNDA:{count},{function}" for function, (_, count) in functions),
            f"FNF:{len(functions)}",
            f"FNH:{sum(bool(count) for _, (_, count) in functions)}",
            *(f"DA:{line},{count}" for line, count in file.lines.items()),
            f"LF:{len(file.lines)}",
            f"LH:{file.ran}",
            "end_of_record",
        ]
    return "".join(f"{record}\n" for record in records)
