"""Contexts with the sanitizer on, shared by the tests of one module."""

import pytest

import webgpu_ops as wo


def sanitizer_for(context_for, driver, sanitize=True):
    if driver != "chromium":
        return wo.Context(context_for(driver).adapter, sanitize=sanitize)
    context_for("swiftshader")  # which comes with Chromium
    pytest.importorskip("playwright")
    return wo.Context(backend="chromium", sanitize=sanitize)


def sanitizers(*drivers, sanitize=True):
    @pytest.fixture(scope="module", params=drivers)
    def fixture(request, context_for):
        with sanitizer_for(context_for, request.param, sanitize) as context:
            yield context

    return fixture
