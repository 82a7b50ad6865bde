"""Tune the built-in kernels that a function launches, one family and size class at a time."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ..autograd.custom import tensors_in
from ..context import Context
from ..dtypes import Array
from ..errors import ArgumentError
from ..kernels.variants import FAMILIES, Family, Site, choices_of, code_hash, prefer
from ..runtime.tuning_cache import TuningCache, Winner, size_class
from ._compare import expected_array, mismatch
from ._given import Originals, call_with, choices, on_device, on_host
from ._results import Trial, Tuning
from ._search import Candidate, Search, Wrong, ranked
from ._timing import Stopwatch

# A variant must beat the default by more than timings wander.
_MARGIN = 0.03


class _Job:
    def __init__(
        self, search: Search, context: Context, function: Callable[..., Any], arguments: Any
    ) -> None:
        self.context, self._function, self._tolerance = context, function, search.tolerance
        named = arguments if isinstance(arguments, Mapping) else {}
        listed = arguments if isinstance(arguments, tuple | list) else [] if named else [arguments]
        self._args = [on_device(context, value) for value in listed]
        self._kwargs = {name: on_device(context, value) for name, value in named.items()}
        self._tensors = [x for _, x in tensors_in("arguments", [self._args, self._kwargs])]
        if any(tensor._context is not context for tensor in self._tensors):
            raise ArgumentError("tune: arguments holds a tensor of another Context")
        self._originals = Originals()
        self._expected: list[Array] = []

    def run(self) -> Any:
        for tensor in self._tensors:
            tensor._grad = None
        return self._function(*self._args, **self._kwargs)

    @contextmanager
    def restoring(self) -> Iterator[None]:
        gradients = [tensor._grad for tensor in self._tensors]
        try:
            with self._originals.restoring(self._tensors):
                yield
        finally:
            for tensor, gradient in zip(self._tensors, gradients, strict=True):
                tensor._grad = gradient

    def results(self) -> list[Array]:
        # A pooled buffer still holds the last result, which would hide a variant that skips some.
        memory = self.context._memory
        with self.context._queue.lock:
            memory._take_returns()
            memory._shrink_pool(0)
        with self.restoring():
            return [x.numpy() for _, x in tensors_in("result", self.run())]

    def expect(self, reference: Any, results: list[Array]) -> None:
        if not results:
            raise ArgumentError("tune: source must return the tensors to check")
        if callable(reference):
            named = {name: on_host(value) for name, value in self._kwargs.items()}
            if self._args:
                reference = reference(*on_host(self._args))
            else:
                reference = call_with(reference, "reference", named, [*named.values()])
        given = results if reference is None else reference
        if isinstance(given, Mapping):
            given = list(given.values())
        if not isinstance(given, tuple | list) or len(results) == 1 != len(given):
            given = [given]
        if len(given) != len(results):
            raise ArgumentError(f"tune: reference has {len(given)} results, not {len(results)}")
        self._expected = [
            expected_array(value, result.shape, "the result")
            for value, result in zip(given, results, strict=True)
        ]

    def fault_in(self, results: list[Array]) -> str:
        pairs = zip(results, self._expected, strict=True)
        reasons = (mismatch(actual, value, "result", self._tolerance) for actual, value in pairs)
        return next(filter(None, reasons), "")

    def survey(self, named: Collection[str] = ()) -> tuple[dict[Site, list[str]], list[Array]]:
        """Run once. Gives each site's variants that can run, the default first, and the results.

        One that would spill on this GPU counts only if it is `named`.
        """
        context, sites = self.context, dict[Site, list[str]]()

        def watch(family: Family[Any, Any], problem: Any) -> None:
            fitting = (v for v in family.variants if v.name in named or v.fits(context, problem))
            able = [v.name for v in fitting if v.plan(context, problem) is not None]
            names = sites.setdefault((family.name, size_class(problem)), [])
            names[:] = dict.fromkeys([*names, family.default(context, problem)[0], *able])

        context._forget_plans()
        choices_of(context).watcher = watch
        try:
            return sites, self.results()
        finally:
            choices_of(context).watcher = None


class _Forced(Candidate):
    def __init__(self, job: _Job, site: Site, variant: str) -> None:
        super().__init__({"".join(site): variant})
        self.variant = variant
        self._job, self._site = job, site
        self._stopwatch = Stopwatch(job.context, job.run)

    def check(self) -> None:
        prefer(self._job.context, self._site, self.variant)
        if reason := self._job.fault_in(self._job.results()):
            raise Wrong(reason)

    def sample(self) -> float:
        if _preferred(self._job.context, self._site) != self.variant:
            prefer(self._job.context, self._site, self.variant)
        with self._job.restoring():
            return self._stopwatch.sample()


def tune_function(
    search: Search,
    context: Context,
    function: Callable[..., Any],
    space: Any,
    arguments: Any,
    reference: Any,
) -> Tuning:
    job, stored_winners = _Job(search, context, function, arguments), TuningCache(context, "ops")
    allowed = _allowed(space)
    named = {
        name for key, given in (space or {}).items() if given is not None for name in allowed[key]
    }
    sites, results = job.survey(named)
    job.expect(reference, results)
    settled: set[Site] = set()
    values: dict[str, Any] = {}
    trials: list[Trial] = []
    cached = complete = True
    seconds = 0.0
    while site := next((s for s in sites if s not in settled and s[0] in allowed), None):
        if settled and not search.seconds_left:
            complete = False
            break
        settled.add(site)
        names = [name for name in sites[site] if name in allowed[site[0]]]
        if not names:
            continue
        best, tried, from_cache = _settle(search, job, stored_winners, site, names)
        values |= best.values
        trials += ranked(tried)
        seconds, cached = best.seconds, cached and from_cache
        complete &= from_cache or len(tried) == len(names)
        if search.seconds_left:
            sites, _ = job.survey(named)  # A variant can bring other kernels, as attention's do.
    if not values:
        raise ArgumentError(
            "tune: source launches no built-in kernel that space has a variant for; "
            f"on this adapter it uses the families {sorted({family for family, _ in sites})}"
        )
    return Tuning(values, seconds, trials, cached, complete)


def _settle(
    search: Search, job: _Job, stored_winners: TuningCache, site: Site, names: list[str]
) -> tuple[_Forced, list[_Forced], bool]:
    """The winner, those tried, and whether the cache spared a search."""
    kept = _preferred(job.context, site)
    try:
        stored = None if search.retune else stored_winners.find(*site)
        fresh = stored and stored.shader == code_hash() and set(names) <= set(stored.rivals)
        if stored and fresh and stored.choice in names:
            best = _Forced(job, site, stored.choice)
            search.try_each([best], 1)
            if best.trial.status == "ok":
                kept = best.variant
                return best, [best], True
        # What is in use goes first, so that a short budget cannot lose it.
        tried = [_Forced(job, site, name) for name in sorted(names, key=lambda n: n != kept)]
        tried = tried[: search.try_each(tried, len(tried))]
        best = search.winner(tried, _MARGIN)
        kept, rivals = best.variant, [each.variant for each in tried]
        stored_winners.store(Winner(*site, code_hash(), kept, rivals, search.budget))
        return best, tried, False
    finally:
        prefer(job.context, site, kept)


def _preferred(context: Context, site: Site) -> str | None:
    return choices_of(context).winners.get(site[0], {}).get(site[1])


def _allowed(space: Any) -> dict[str, list[str]]:
    """The names of the variants to try, by family."""
    known = {name: [each.name for each in family.variants] for name, family in FAMILIES.items()}
    if space is not None and not isinstance(space, Mapping):
        raise ArgumentError("tune: for an op, space must be None or a dict of families to variants")
    allowed = {}
    for family, given in (space or known).items():
        if family not in known:
            raise ArgumentError(f"tune: space names '{family}', but the families are {[*known]}")
        allowed[family] = known[family] if given is None else choices(family, given)
        if unknown := [name for name in allowed[family] if name not in known[family]]:
            raise ArgumentError(
                f"tune: {family} has no variant {unknown[0]!r}, only {known[family]}"
            )
    return allowed
