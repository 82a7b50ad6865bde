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


def pytest_addoption(parser: "pytest.Parser") -> None:
    group = parser.getgroup("webgpu-ops")
    targets = "part of an adapter's description, 'default', 'all' (native adapters) or 'chromium'"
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
    """Call it with a tensor or an array, to compare that with the one that --gpu-update stored."""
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
