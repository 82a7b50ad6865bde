"""Tune a user's template."""

import random
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from ..context import Context
from ..dtypes import Array
from ..errors import ArgumentError, Error, caller_level
from ..runtime.dispatch.kernel import Kernel
from ..runtime.dispatch.templates import template_kernel
from ..runtime.tuning_cache import TuningCache, Winner, digest, size_class
from ..wgsl.template.plain import Plain
from ._compare import close, expected_array, mismatch, unlike
from ._given import Held, Originals, Source, asks_for, call_with, candidates_in, on_device, on_host
from ._results import Tuning
from ._sanitizing import Sanitizing
from ._search import BadRequest, Candidate, Search, Wrong, ranked

_GRID = ("threads", "workgroups")
# So many of the fastest may fail the sanitizer after the budget has ended.
_SANITIZED_LATE = 16


class _Job:
    """What all candidates share."""

    def __init__(
        self, search: Search, context: Context, source: Source, arguments: Any, reference: Any
    ) -> None:
        if reference is None:
            raise ArgumentError("tune: a template needs a reference, to tell right from wrong")
        self.context, self.source, self.tolerance = context, source, search.tolerance
        self._arguments, self._reference = arguments, reference
        self.originals = Originals()
        self._expected: dict[str, Array] = {}
        self._expected_for = ""

    def arguments(self, values: dict[str, Any]) -> dict[str, Any]:
        def resolved(given: Any, what: str) -> Any:
            return call_with(given, what, values, [dict(values)]) if callable(given) else given

        given = resolved(self._arguments, "arguments")
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise ArgumentError(
                "tune: arguments must be a dict for the kernel's call, such as "
                f"{{'x': x, 'y': y, 'threads': n}}, not {type(given).__name__}"
            )
        return {name: resolved(value, f"arguments['{name}']") for name, value in given.items()}

    def expected(
        self, values: dict[str, Any], arguments: dict[str, Any], written: dict[str, Held]
    ) -> dict[str, Array]:
        """Found once, unless it depends on the candidate, as a workgroup's partial sums do."""
        given = self._reference
        asked = asks_for(given, values) if callable(given) else {}
        key = repr((asked, [tensor.shape for tensor in written.values()]))
        if key == self._expected_for:
            return self._expected
        if callable(given):
            host = {name: on_host(value) for name, value in arguments.items() if name not in _GRID}
            tensors = [name for name in host if isinstance(arguments[name], Held)]
            inputs = [name for name in tensors if name not in written] or tensors
            given = call_with(given, "reference", asked | host, [host[name] for name in inputs])
        if not isinstance(given, Mapping):
            outputs = list(written)
            if len(outputs) != 1:
                raise ArgumentError(
                    f"tune: the kernel can write {outputs}, so reference must be a dict that says "
                    "which to check"
                )
            given = {outputs[0]: given}
        if not given or given.keys() - written.keys():
            raise ArgumentError(
                f"tune: reference names {[*given]}, but the kernel writes {[*written]}"
            )
        shapes = {name: self.originals.of(written[name]).shape for name in given}  # with channels
        self._expected = {name: expected_array(x, shapes[name], name) for name, x in given.items()}
        self._expected_for = key
        return self._expected


class _Rendering(Candidate):
    kernel: Kernel

    def __init__(self, job: _Job, values: dict[str, Any]) -> None:
        super().__init__(values)
        self._job = job
        # Outputs that came out right only because of what they held before.
        self.leans_on: set[str] = set()

    def bind(self) -> dict[str, Any]:
        """Made anew for each use, so that a search holds one candidate's scratch tensors only."""
        interface, context = self.kernel._interface, self._job.context
        storage = {each.name for each in interface.declared if not each.uniform}
        arguments = {
            name: on_device(context, value) if name in storage else value
            for name, value in self._job.arguments(self.values).items()
        }
        accepted = self.kernel._signature._accepted
        return {name: x for name, x in self.values.items() if name in accepted} | arguments

    def check(self) -> None:
        self.kernel = template_kernel(self._job.context, self._job.source, self.values)
        arguments, originals = self._bound(), self._job.originals
        written, tolerance = self._written(arguments), self._job.tolerance
        with originals.restoring(written.values()):
            self.kernel(**arguments)
            results = {name: tensor.numpy() for name, tensor in written.items()}
        try:
            expected = self._job.expected(self.values, arguments, written)
        except Error as error:
            raise BadRequest(error) from None
        for name, value in expected.items():
            if name not in results:
                raise Wrong(f"it does not write {name}")
            if reason := mismatch(results[name], value, name, tolerance):
                raise Wrong(reason)
        for name, value in expected.items():
            # Where an output began with the right value, only another start shows it was written.
            start = originals.of(written[name])
            if (already := close(start, value, tolerance)).any():
                with originals.restoring(written.values()):
                    written[name].write(np.where(already, unlike(value, start), start))
                    if self._gives(arguments, name, value):
                        continue
                if already.all():
                    raise Wrong(f"{name} held the answer already, and without that it is wrong")
                self.leans_on.add(name)

    def sample(self) -> float:
        """One dispatch by the device's clock, so that each sees the same data."""
        arguments = self._bound()
        written = self._written(arguments).values()
        with self._job.originals.restoring(written), self._job.context.profile() as profile:
            self.kernel(**arguments)
        return sum(each.seconds for each in profile.kernels.values())

    def _bound(self) -> dict[str, Any]:
        try:
            return self.bind()
        except ArgumentError as error:
            raise BadRequest(error) from None

    def _written(self, arguments: dict[str, Any]) -> dict[str, Held]:
        interface = self.kernel._interface
        names = [each.name for each in interface.declared if each.writable]
        names += [each.name for each in interface.handles if each.writable]
        return {name: arguments[name] for name in names if isinstance(arguments.get(name), Held)}

    def _gives(self, arguments: dict[str, Any], name: str, expected: Array) -> bool:
        try:
            self.kernel(**arguments)
            return not mismatch(arguments[name].numpy(), expected, name, self._job.tolerance)
        except Error:
            return False


def tune_template(
    search: Search, context: Context, source: Source, space: Any, arguments: Any, reference: Any
) -> Tuning:
    candidates = candidates_in(space)
    job, stored_winners = (
        _Job(search, context, source, arguments, reference),
        TuningCache(context, "templates"),
    )
    text = source.render({}) if isinstance(source, Plain) else source._source(source.name)[0]
    subject = digest(repr((text, candidates)))
    sizes = size_class(job.arguments(candidates[0]))

    stored = None if search.retune else stored_winners.find(subject, sizes)
    by_name = {repr(values): values for values in candidates}
    if stored and stored.choice in by_name:
        complete = len(stored.rivals) == len(by_name)
        if complete or stored.budget >= search.budget:
            best = _Rendering(job, by_name[stored.choice])
            search.try_each([best], 1)
            # A winner from a release that did not sanitize has a digest of its source alone.
            if best.trial.status == "ok" and (
                stored.shader == _digest(best)
                or (stored.shader == digest(best.kernel.source) and _passes(job, best))
            ):
                return _result(best, [best], cached=True, complete=complete)

    first, *others = by_name.values()
    random.Random(0).shuffle(others)  # If the budget ends early, it has sampled the whole space.
    tried: list[_Rendering] = []

    def renderings() -> Iterator[_Rendering]:
        for values in (first, *others):
            tried.append(_Rendering(job, values))
            yield tried[-1]

    search.try_each(renderings(), len(by_name))
    _reject_leaners([each for each in tried if each.trial.status == "ok"])
    best = _sanitized_winner(search, job, tried)
    rivals = [repr(each.values) for each in tried]
    shader = _digest(best)
    stored_winners.store(Winner(subject, sizes, shader, repr(best.values), rivals, search.budget))
    return _result(best, tried, cached=False, complete=len(tried) == len(by_name))


def _digest(winner: _Rendering) -> str:
    return digest(f"sanitized {winner.kernel.source}")


def _passes(job: _Job, candidate: _Rendering) -> bool:
    with closing(Sanitizing(job.context, job.source, job.originals)) as sanitizing:
        return not sanitizing.finding(candidate.values, candidate.bind())


def _sanitized_winner(search: Search, job: _Job, tried: list[_Rendering]) -> _Rendering:
    """The fastest without a finding. If all have one, it is the template's, and gets a warning."""
    findings: dict[_Rendering, str] = {}
    remaining = list(tried)
    with closing(Sanitizing(job.context, job.source, job.originals)) as sanitizing:
        while True:
            best = search.winner(remaining)
            if not (finding := sanitizing.finding(best.values, best.bind())):
                break
            findings[best] = finding
            remaining = [
                each for each in remaining if each is not best and each.trial.status == "ok"
            ]
            if not remaining or (len(findings) >= _SANITIZED_LATE and not search.seconds_left):
                best, finding = next(iter(findings.items()))
                message = (
                    f"tune: no candidate passed the sanitizer. Of the fastest it says:\n{finding}"
                )
                warnings.warn(message, RuntimeWarning, stacklevel=caller_level())
                return best
    for each, finding in findings.items():
        each.reject(f"the sanitizer says: {finding}")
    return best


def _reject_leaners(right: list[_Rendering]) -> None:
    """An output is also an input only if every right candidate needs its earlier contents."""
    inputs = set.intersection(*(each.leans_on for each in right)) if right else set()
    for each in right:
        if names := each.leans_on - inputs:
            each.reject(f"it relies on what {min(names)} held, which other candidates overwrite")


def _result(best: _Rendering, tried: list[_Rendering], *, cached: bool, complete: bool) -> Tuning:
    trials = ranked(tried)
    return Tuning(best.values, best.seconds, trials, cached, complete, best.kernel, best.bind())
