"""The six GPUs, and compiling for one in a process that runs its driver over a stub device."""

import hashlib
import os
import pickle
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from webgpu_ops.backends.interface import OPTIONAL_FEATURES, Shader
from webgpu_ops.files import replacing

HOME = Path(os.environ.get("GPU_COMPILERS") or Path(__file__).parents[2] / ".venv/gpu-compilers")


class Gpu(NamedTuple):
    name: str
    vendor: str
    driver: str
    stub: str
    chip: dict[str, str]  # the variables by which the stub picks one
    workgroup_bytes: int
    # The driver's names for the registers, spills, occupancy and instructions.
    statistics: tuple[str, str, str, str]
    features: frozenset[str] = OPTIONAL_FEATURES


_AMD = "VGPRs", "Spilled VGPRs", "Subgroups per SIMD", "Instructions"
_NVIDIA = "Number of GPRs", "Spills to memory", "Max warps/SM", "Instruction count"
_APPLE = "GPRs", "Spills", "Threads", "Instructions"
_INTEL = "Max live registers", "Spills", "subgroup", "Instructions"
_ADRENO = "Registers used", "STP Count", "Max Waves Per Core", "Instruction Count"
_NO_F16 = OPTIONAL_FEATURES - {"shader-f16"}
GPUS = [
    Gpu("rdna2", "amd", "radeon", "amdgpu", {"AMDGPU_GPU_ID": "navi21"}, 65536, _AMD),
    Gpu("rdna3", "amd", "radeon", "amdgpu", {"AMDGPU_GPU_ID": "navi31"}, 65536, _AMD),
    Gpu("ampere", "nvidia", "nouveau", "nouveau", {"NOUVEAU_CHIPSET": "170"}, 49152, _NVIDIA),
    Gpu("m1", "apple", "asahi", "asahi", {}, 32768, _APPLE),
    Gpu("xe", "intel", "intel", "intel", {"INTEL_STUB_GPU_PLATFORM": "tgl"}, 49152, _INTEL),
    Gpu(
        "adreno",
        "qualcomm",
        "freedreno",
        "freedreno",
        {"FD_GPU_ID": "740"},
        32768,
        _ADRENO,
        _NO_F16,
    ),
]


def named(name: str) -> Gpu:
    for gpu in GPUS:
        if gpu.name == name.lower():
            return gpu
    sys.exit(f"the GPUs are {', '.join(gpu.name for gpu in GPUS)}; not {name!r}")


class Compiled(NamedTuple):
    registers: int = 0
    spills: int = 0
    occupancy: int = 0
    instructions: int = 0
    assembly: str = ""
    error: str = ""


class Compiler:
    """One GPU's driver, in a process that compiles while the caller finds more shaders.

    What the driver printed is kept, so a second run compiles only the shaders that changed.
    """

    def __init__(self, gpu: Gpu, *, assembly: bool) -> None:
        loader, variables = on_stub(gpu)
        variables |= {"VK_LAYER_PATH": str(HOME / "layer"), "VK_INSTANCE_LAYERS": "VK_LAYER_stats"}
        variables |= {"MESA_SHADER_CACHE_DISABLE": "true"} | ({"STATS_IR": "1"} if assembly else {})
        self._gpu = gpu
        self._folder = HOME / "results" / gpu.name / ("assembly" if assembly else "statistics")
        self._folder.mkdir(parents=True, exist_ok=True)
        self._sent: list[Shader] = []
        self._printed = tempfile.TemporaryFile()  # noqa: SIM115
        command = [*loader, sys.executable, Path(__file__).with_name("worker.py"), *gpu.features]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stderr=self._printed, env=variables
        )

    def start(self, shader: Shader) -> None:
        if not self._file(shader).exists():
            self._sent.append(shader)
            with suppress(BrokenPipeError):  # `finish` tells why.
                pickle.dump(shader, self._process.stdin)
                self._process.stdin.flush()

    def finish(self) -> None:
        self._process.communicate()
        with self._printed as printed:
            printed.seek(0)
            start, *texts = printed.read().decode(errors="replace").split("@@shader\n")
        if self._process.returncode:
            at = f" at {self._sent[len(texts) - 1].name}" if texts else ""
            sys.exit(f"{self._gpu.name}: the compiler stopped{at}:\n{[start, *texts][-1][-2000:]}")
        for shader, text in zip(self._sent, texts, strict=True):
            with replacing(self._file(shader)) as temporary:
                temporary.write_text(text)

    def result(self, shader: Shader) -> Compiled:
        return parse(self._gpu, self._file(shader).read_text())

    def _file(self, shader: Shader) -> Path:
        return self._folder / hashlib.sha256(repr(shader[1:]).encode()).hexdigest()


def parse(gpu: Gpu, text: str) -> Compiled:
    head, _, assembly = text.partition("@@ir ")
    found = dict(re.findall(r"^@@stat (.+)=(.+)$", head, re.MULTILINE))
    if not found.keys() >= {*gpu.statistics}:
        return Compiled(error=text.strip() or "the driver gave no statistics")
    registers, spills, occupancy, instructions = (int(found[name]) for name in gpu.statistics)
    return Compiled(registers, spills, occupancy, instructions, assembly.partition("\n")[2])


def on_stub(gpu: Gpu) -> tuple[list[str], dict[str, str]]:
    """What to put before a program's command, and its environment, so that it sees only `gpu`."""
    if not (HOME / "ready").exists():
        sys.exit(f"{HOME} has no GPU compilers; `make gpus` unpacks them")
    libraries = HOME / "root/usr/lib/x86_64-linux-gnu"
    driver = next(HOME.glob(f"root/usr/share/vulkan/icd.d/{gpu.driver}_icd*"))
    variables = {"VK_ICD_FILENAMES": str(driver), "NODEVICE_SELECT": "1", "WEBGPU_OPS_ADAPTER": ""}
    # The drivers need the C library that they came with, and so its loader too.
    loader = [f"{libraries}/ld-linux-x86-64.so.2", "--library-path", str(libraries)]
    stub = f"{libraries}/lib{gpu.stub}_noop_drm_shim.so"
    return [*loader, "--preload", stub], os.environ | variables | gpu.chip
