"""What the tests that need Chromium share."""

import os

import pytest

import webgpu_ops as wo
from webgpu_ops.backends.browser.browser import find_chromium


def need_chromium():
    try:
        find_chromium()
        import playwright  # noqa: F401
    except (wo.DeviceError, ImportError) as error:
        assert not os.environ.get("CI"), f"CI must install Chromium and Playwright: {error}"
        pytest.skip(str(error))
