"""Check one template against WebGPU's defaults, the known quirks of drivers, and compilers."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..context import Context
from ..errors import ArgumentError, ShaderError
from ..runtime.dispatch.templates import offered_to_overrides, seen_by_template
from ..wgsl.fxc import refusals
from ..wgsl.handles import handle_of
from ..wgsl.interface import Interface
from ..wgsl.local_memory import ANY_DRIVER, LAVAPIPE, check_local_memory
from ..wgsl.packing import checked_scalar
from ..wgsl.rewrite import standalone
from ..wgsl.screening import screened
from ..wgsl.source import validated
from ..wgsl.syntax.declarations import Module, parse
from ..wgsl.syntax.tokens import SourceError
from ..wgsl.template.plain import Plain
from ..wgsl.template.render import Template
from . import arithmetic, needs
from .findings import Fault, Finding, Report

_ACCEPT = re.compile(r"//.*\bcheck:\s*accept\b(.*)", re.IGNORECASE)


class Checker:
    """`compilers` holds a context for each backend that is there to ask."""

    def __init__(
        self,
        compilers: Mapping[str, Context],
        accepted: Collection[str] = (),
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        self._compilers = compilers
        self._accepted = accepted
        self._overrides = overrides or {}

    def file(
        self, path: Path, options: Mapping[str, Any], libraries: Sequence[Path] | None = None
    ) -> Report:
        """`options` are those of `Context.kernel`. With a list of `libraries`, all is WGSL."""
        values = seen_by_template(**options)
        try:
            source = Template.load(path) if libraries is None else Plain.load([*libraries, path])
            offered = offered_to_overrides(options)
            return self.template(source, values, options.get("entry_point"), offered)
        except (ArgumentError, ShaderError) as error:
            headline = str(error).split("\n")[0].removeprefix("source: ")
            placed = re.fullmatch(r"(.+?):(\d+): (.*)", headline)
            file, line, message = placed.groups() if placed else (str(path), 0, headline)
            return Report(str(path), [Finding(file, int(line) or None, "template", message)])

    def template(
        self,
        template: Template | Plain,
        values: Mapping[str, Any],
        entry_point: str | None = None,
        offered: Mapping[str, Any] | None = None,
    ) -> Report:
        report, source = Report(template.name), template.render(values)
        lines = source.split("\n")
        read = template.names_read(set(offered := offered or {}))
        overrides = {name: offered[name] for name in offered.keys() - read} | {**self._overrides}
        for line, rule, message in self._faults(source, values, entry_point, overrides, report):
            line = line if line and line <= len(lines) else None
            place = template.place(line, values) if line else None
            if rule not in self._accepted and not (line and _accepts(lines[line - 1], rule)):
                file, line = place[:2] if place else (template.name, line)
                report.findings.append(Finding(file, line, rule, message))
        # A line in a template's loop is rendered many times.
        report.findings = sorted(set(report.findings), key=lambda f: (f.file, f.line or 0, f[2:]))
        return report

    def _faults(
        self,
        source: str,
        values: Mapping[str, Any],
        entry_point: str | None,
        overrides: Mapping[str, Any],
        report: Report,
    ) -> Iterator[Fault]:
        try:
            module = screened(source)
        except SourceError as error:
            yield Fault(error.line, "source", str(error))
            return
        features = list(needs.features(module))
        if values["precision"] == "f16" and "f16" not in module.extensions:
            source = f"enable f16; {source}"
        yield from features
        yield from self._compile(source, {each.rule for each in features}, report)
        verdicts = set(report.verdicts.values())
        try:
            if (bindable := needs.with_stand_ins(module)) is not module:
                report.notes.append(
                    "kernels here cannot bind its cube, depth, multisampled or external textures, "
                    "nor its comparison samplers"
                )
            for name in [entry_point] if entry_point else module.entry_points:
                yield from self._entry_point(bindable, name, overrides, report)
            if not (entry_point or module.entry_points):
                report.notes.append("there is no @compute function, so it is taken as a library")
                declared = (each for each in bindable.variables.values() if not each.space)
                yield from needs.texture_formats([handle_of(x, bindable, 0, 0) for x in declared])
                yield from arithmetic.find(module, list(module.functions))
        except (SourceError, TypeError, ValueError, LookupError, RecursionError) as error:
            # The passes take the code to be valid. Where it is not, a compiler says why.
            if isinstance(error, ArgumentError):
                raise
            if "rejected" not in verdicts or "accepted" in verdicts:
                message = (
                    str(error) if isinstance(error, SourceError) else "cannot follow this code"
                )
                yield Fault(getattr(error, "line", None), "source", message)

    def _compile(self, source: str, features: set[str], report: Report) -> Iterator[Fault]:
        respelled = False
        for name, context in self._compilers.items():
            if lacking := ", ".join(sorted(features - context.features)):
                report.notes.append(f"{name} was not asked, since its adapter lacks {lacking}")
                continue
            try:
                if name != "wgpu":
                    context._validate(standalone(source))
                elif respelled := bool(validated(parse(source), context._validate).origins):
                    report.notes.append(
                        "it runs here and in exports because the runtime respells it; wgpu alone "
                        "fails, and Firefox can crash, on a pointer argument to part of a variable "
                        "or to shared memory, and on some uniforms with a matrix of two rows"
                    )
                if name == "firefox" and respelled:
                    continue  # Its verdict would come with a pipeline, and perhaps as that crash.
                report.verdicts[name] = "accepted"
            except SourceError as error:
                report.verdicts[name] = "rejected"
                yield Fault(
                    error.line, name, f"{name} rejects this: {' '.join(str(error).split())}"
                )

    def _entry_point(
        self, module: Module, name: str, overrides: Mapping[str, Any], report: Report
    ) -> Iterator[Fault]:
        interface = Interface(module, name)
        try:
            check_local_memory(interface, LAVAPIPE)
        except SourceError as error:
            check_local_memory(interface, ANY_DRIVER)
            report.notes.append(str(error))
        yield from needs.binding_limits(interface)
        yield from needs.texture_formats(interface.handles)
        try:
            yield from arithmetic.find(module, [interface.entry.name])
            certain = (each for each in refusals(module, interface.entry.name) if each.certain)
            yield from (Fault(each.line, "fxc", f"on DX12, {each.message}") for each in certain)
        except RecursionError:  # That is a limit of these passes, and no fault of the shader's.
            report.notes.append("calls nest too deeply for the rules tanh, pow, nan-test and fxc")
        given = {
            key: checked_scalar(override.scalar, overrides[key], key)
            for key, override in interface.overrides.items()
            if key in overrides
        }
        try:
            yield from needs.workgroup_limits(interface, interface.footprint(given))
        except SourceError:
            open_ended = [k for k, each in interface.overrides.items() if each.required]
            if not (missing := [key for key in open_ended if key not in given]):
                raise
            report.notes.append(f"workgroup limits were not checked; give --set {missing[0]}=VALUE")


def _accepts(line: str, rule: str) -> bool:
    comment = _ACCEPT.search(line)
    return bool(comment and rule in re.findall(r"[\w-]+", comment[1].lower()))
