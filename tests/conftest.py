import contextlib
import dataclasses
import os
import signal
import tempfile
import weakref
from pathlib import Path
from unittest import mock

import hypothesis
import platformdirs
import pytest
from browsers import BROWSERS, launched, need_browser, new_tab
from checking import DEVICES, DRIVERS, PROFILES
from quick import is_quick

import webgpu_ops as wo
from webgpu_ops.kernels.attention import blocks as attention_blocks

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25
)
hypothesis.settings.load_profile("seeded")

SWIFTSHADER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")
SMALL_BINDING = 4096

# A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# What a developer has tuned must not steer the tests.
CACHE = tempfile.TemporaryDirectory(prefix="webgpu-ops-")
os.environ["WEBGPU_OPS_CACHE"] = CACHE.name
# Mesa keeps compiled shaders under the home folder, which some tests replace.
os.environ.setdefault("MESA_SHADER_CACHE_DIR", platformdirs.user_cache_dir())
# On Windows, programs that tests start would write to their pipes in a legacy encoding.
os.environ["PYTHONIOENCODING"] = "utf-8"


def pytest_itemcollected(item):
    if is_quick(item.path.stem, item.name):
        item.add_marker(pytest.mark.quick)


def pytest_unconfigure():
    CACHE.cleanup()


def find_adapters():
    """The adapter that a user would get, and SwiftShader where Chromium has brought it."""
    # The Vulkan loader reads this once, so processes that tests start do not inherit it.
    extra = {"VK_ADD_DRIVER_FILES": str(SWIFTSHADER)} if SWIFTSHADER.exists() else {}
    with mock.patch.dict(os.environ, extra):
        found = wo.adapters()
    swiftshader = next((each for each in found if "SwiftShader" in each.name), None)
    main = next((each for each in found if each != swiftshader), swiftshader)
    if main is not None:
        os.environ.setdefault("WEBGPU_OPS_ADAPTER", str(main))
    return swiftshader


SECOND_ADAPTER = find_adapters()
SHARED_CONTEXTS = weakref.WeakSet()


def open_context(profile, options):
    """`options` are the arguments of Context that --gpu and its fellows ask for."""
    if profile == "swiftshader":
        if options.keys() & {"adapter", "backend"}:
            pytest.skip("--gpu chooses the driver")
        if SECOND_ADAPTER is None:
            assert not os.environ.get("CI"), "CI must install Chromium for its SwiftShader"
            pytest.skip("SwiftShader comes with Debian's chromium package")
        return wo.Context(SECOND_ADAPTER, **options)
    context = wo.Context(**options | {"limits": "browser", "features": ()})
    if profile == "gpu-variants":
        context._traits = dataclasses.replace(context._traits, cpu=False)
    if profile == "small-bindings":
        context._limits["max-storage-buffer-binding-size"] = SMALL_BINDING
    return context


@pytest.fixture(scope="session")
def context_for(gpu, _gpu_target):
    """Contexts are shared, so that each kernel compiles once."""
    opened = {"default": gpu}
    with contextlib.ExitStack() as stack:

        def get(profile):
            if profile not in opened:
                opened[profile] = stack.enter_context(open_context(profile, _gpu_target.options))
            SHARED_CONTEXTS.add(opened[profile])
            return opened[profile]

        yield get


@pytest.fixture(autouse=True)
def forget_launch_plans():
    """A plan from an earlier test would hide what this one patches."""
    for context in SHARED_CONTEXTS:
        context._forget_plans()


@pytest.fixture(scope="session")
def ctx(context_for):
    return context_for("default")


@pytest.fixture(scope="session")
def chromium():
    need_browser("chromium")
    with wo.Context(backend="chromium") as context:
        yield context


@pytest.fixture(scope="session")
def firefox():
    need_browser("firefox")
    with wo.Context(backend="firefox") as context:
        yield context


@pytest.fixture(scope="session", params=BROWSERS)
def each_browser(request):
    """A context on each browser backend."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def driven_firefox():
    with launched("firefox") as firefox:
        yield firefox


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    """Each real browser, for pages and modules."""
    if request.param == "firefox":
        yield request.getfixturevalue("driven_firefox")
        return
    # Not for the session: while Playwright is open, no other test on this thread can use asyncio.
    with launched(request.param) as launched_browser:
        yield launched_browser


@pytest.fixture
def tab(browser):
    with new_tab(browser) as page:
        yield page


@pytest.fixture(scope="session", params=DRIVERS)
def each_driver(request, context_for):
    return context_for(request.param)


@pytest.fixture(scope="session", params=[*DRIVERS, "sanitized", *BROWSERS])
def anywhere(request, context_for):
    """Every kind of context that runs users' kernels."""
    if request.param == "sanitized":
        with wo.Context(sanitize=True) as context:
            yield context
    elif request.param in BROWSERS:
        yield request.getfixturevalue(request.param)
    else:
        yield context_for(request.param)


@pytest.fixture(scope="session", params=DEVICES)
def each_device(request, context_for):
    """Both drivers, and the variants for GPUs under browser limits with no features."""
    return context_for(request.param)


@pytest.fixture
def device(request, context_for, monkeypatch):
    """The context of the profile that a test names, with `indirect=["device"]`."""
    if request.param == "small-bindings":
        monkeypatch.setattr(attention_blocks, "BLOCK_SCORES", 1024)
        monkeypatch.setattr(attention_blocks, "FEW_KEYS", 0)
    return context_for(request.param)


# As each_device, and with limits so low that small samples need windows and blocks.
each_profile = pytest.fixture(device.__wrapped__, params=PROFILES, name="each_profile")
