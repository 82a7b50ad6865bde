"""The pytest plugin: its options and fixtures.

pytest loads this into every suite, so nothing here imports NumPy or a driver until a test needs it.
"""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ..context import Context
    from ._devices import Target
    from ._snapshots import Snapshots

__all__: list[str] = []

_OLDEST_PYTEST = 8
_LCOV_FILE = "gpu-coverage.lcov"


def pytest_addoption(parser: "pytest.Parser") -> None:
    group = parser.getgroup("webgpu-ops")
    targets = "part of an adapter's description, "
    targets += "'default', 'all' (native adapters), 'chromium' or 'firefox'"
    group.addoption(
        "--gpu", action="append", metavar="TARGET", help=f"Where tests run: {targets}. Repeatable."
    )
    parser.addini("gpu", f"Where tests run, one on each line: {targets}.", "linelist")
    limits = "'browser' keeps to WebGPU's default limits; 'adapter' (the default) does not."
    group.addoption("--gpu-limits", metavar="LIMITS", help=limits)
    parser.addini("gpu_limits", limits, default="adapter")
    sanitize = "Fail tests whose kernels race, go out of bounds or read unwritten memory."
    group.addoption("--gpu-sanitize", action="store_true", help=sanitize)
    parser.addini("gpu_sanitize", sanitize, "bool", default=False)
    group.addoption("--gpu-update", action="store_true", help="Write new and changed snapshots.")
    cover = "Report which lines of each shader file ran, here and as LCOV."
    group.addoption("--gpu-cov", action="store_true", help=cover)
    parser.addini("gpu_cov", cover, "bool", default=False)
    lcov = f"Where the LCOV goes. Implies --gpu-cov. Default: {_LCOV_FILE}."
    group.addoption("--gpu-cov-file", metavar="PATH", help=lcov)


def pytest_configure(config: "pytest.Config") -> None:
    if not _supported():  # Our hooks would stop even a suite that never uses them.
        return
    from ._devices import DEVICES, MARKER, Devices
    from ._snapshot_use import USE, SnapshotUse

    config.addinivalue_line(
        "markers", f"{MARKER}(*names): skip where `gpu` lacks one of these WebGPU features"
    )
    config.stash[DEVICES], config.stash[USE] = Devices(config), SnapshotUse(config)
    config.pluginmanager.register(config.stash[DEVICES])
    config.pluginmanager.register(config.stash[USE])
    lcov = config.option.gpu_cov_file
    if lcov is not None or config.option.gpu_cov or config.getini("gpu_cov"):
        from ._coverage import CoverageReport

        config.pluginmanager.register(CoverageReport(config, _LCOV_FILE if lcov is None else lcov))


@pytest.fixture(scope="session")
def _gpu_target(request: "pytest.FixtureRequest") -> "Target":
    """Parametrized in place of `gpu`, so that a suite's own fixture of that name is left alone."""
    _need_support()
    from ._devices import DEVICES

    return getattr(request, "param", None) or request.config.stash[DEVICES].only_target()


@pytest.fixture(scope="session")
def gpu(_gpu_target: "Target") -> "Context":
    """A webgpu-ops Context, shared by all tests. A test runs once for each --gpu."""
    return _gpu_target.context()


@pytest.fixture
def gpu_snapshot(request: "pytest.FixtureRequest") -> "Snapshots":
    """Call it with a tensor, a texture or an array, to compare with what --gpu-update stored."""
    _need_support()
    from ._snapshot_use import USE
    from ._snapshots import Snapshots

    return Snapshots(request.node, request.config.stash[USE], request.config.option.gpu_update)


def _supported() -> bool:
    return int(pytest.__version__.partition(".")[0]) >= _OLDEST_PYTEST


def _need_support() -> None:
    if not _supported():
        advice = f"needs pytest {_OLDEST_PYTEST} or later, not {pytest.__version__}"
        pytest.fail(f"webgpu-ops's plugin {advice}", pytrace=False)
