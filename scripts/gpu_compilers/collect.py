"""Find the shaders that each GPU would be given, on a device that runs nothing."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from functools import partial
from typing import Any, NamedTuple

from cases import Case
from gpus import Gpu

import webgpu_ops as wo
from webgpu_ops.backends import null
from webgpu_ops.backends.interface import BROWSER_LIMITS, Dispatch, Shader
from webgpu_ops.kernels.variants import FAMILIES, Family, Variant, choices_of
from webgpu_ops.runtime.dispatch.templates import template_kernel, warn_of_unused
from webgpu_ops.runtime.traits import Traits
from webgpu_ops.runtime.tuning_cache import size_class
from webgpu_ops.wgsl.template.plain import Plain
from webgpu_ops.wgsl.template.render import Template


class Found(NamedTuple):
    case: str
    shader: Shader
    gpu: Gpu


class Collector:
    """One context stands for each GPU in turn, so that a shader that they share renders once."""

    def __init__(self, gpus: list[Gpu]) -> None:
        self._gpus = gpus
        self._context = wo.Context(null.ADAPTER)

    def of_case(self, name: str, case: Case, *, unknown: bool = True) -> Iterator[Found]:
        """What each GPU's vendor gets; and with `unknown`, what a browser that names none gets."""
        for label, vendor in [(name, True), (f"{name}, unknown vendor", False)][: 1 + unknown]:
            shaders: dict[object, list[Shader]] = {}
            for gpu in self._gpus:
                if (key := (vendor and gpu.vendor, gpu.features)) not in shaders:
                    self._pose_as(gpu, vendor)
                    shaders[key] = self._launched(case)
                yield from (Found(label, shader, gpu) for shader in shaders[key])

    def of_variants(self, pattern: str, name: str, case: Case) -> Iterator[Found]:
        """What each matching variant adds to the defaults, where the tuner would try it."""
        choices = choices_of(self._context)
        consulted: set[str] = set()
        choices.watcher = lambda family, _: consulted.add(family.name)
        usual = {(x.shader, x.gpu.name) for x in self.of_case(name, case, unknown=False)}
        for family in sorted(consulted):
            for variant in FAMILIES[family].variants:
                if variant.devices != "cpu" and fnmatch(variant.name, pattern):
                    choices.watcher = partial(_force, self._context, variant)
                    found = self.of_case(f"{name}, {variant.name}", case, unknown=False)
                    yield from (x for x in found if (x.shader, x.gpu.name) not in usual)
                    choices.winners.clear()
        choices.watcher = None

    def of_file(
        self, source: Template | Plain, values: Mapping[str, Any], overrides: Mapping[str, Any]
    ) -> Iterator[Found]:
        for gpu in self._gpus:
            self._pose_as(gpu, True)
            kernel = warn_of_unused(template_kernel(self._context, source, values))
            if unknown := overrides.keys() - kernel._interface.overrides.keys():
                raise wo.ArgumentError(f"--set {min(unknown)}: {source.name} has no such override")
            yield Found(source.name, kernel._compiled((*overrides.items(),), False).shader, gpu)

    def _pose_as(self, gpu: Gpu, vendor: bool) -> None:
        context = self._context
        context._features = gpu.features
        context._traits = Traits(vendor=gpu.vendor if vendor else "")
        context._limits.update(BROWSER_LIMITS)
        context._limits["max-buffer-size"] = 1 << 30
        if vendor:
            context._limits["max-compute-workgroup-storage-size"] = gpu.workgroup_bytes
            for name in ("invocations-per-workgroup", "workgroup-size-x", "workgroup-size-y"):
                context._limits[f"max-compute-{name}"] = 1024
            context._limits["max-storage-buffers-per-shader-stage"] = 31
        context._forget_plans()

    def _launched(self, case: Case) -> list[Shader]:
        commands = self._context._queue.device.commands
        case(self._context)
        self._context.wait()
        shaders = dict.fromkeys(each.shader for each in commands if isinstance(each, Dispatch))
        commands.clear()
        return [*shaders]


def _force(
    context: wo.Context, variant: Variant[Any, Any], family: Family[Any, Any], problem: Any
) -> None:
    winners = choices_of(context).winners
    winners.clear()
    if variant in family.variants and variant.fits(context, problem):
        winners[family.name] = {size_class(problem): variant.name}
