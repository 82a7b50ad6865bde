"""The tabs that other tests open do as they are told, in each browser."""

import io

import pytest
from browsers import new_tab, screenshot, served
from PIL import Image

PAGE = """<!doctype html><style>
html { background: #fff }
@media (prefers-color-scheme: dark) { html { background: #000 } }
</style>"""


@pytest.mark.parametrize(("width", "scheme", "level"), [(360, "dark", 0), (900, "light", 255)])
def test_a_screenshot_has_its_width_and_scheme(tab, tmp_path, width, scheme, level):
    (tmp_path / "a.html").write_text(PAGE)
    tab.goto((tmp_path / "a.html").as_uri())
    picture = Image.open(io.BytesIO(screenshot(tab, width=width, scheme=scheme))).convert("L")
    assert (picture.width, picture.getpixel((9, 9))) == (width, level)


def test_a_served_module_has_webgpu(tab, tmp_path):
    (tmp_path / "a.mjs").write_text("export const adapter = await navigator.gpu.requestAdapter();")
    with served(tmp_path) as address:
        tab.goto(address)
        limit = "async (name) => (await import('./a.mjs')).adapter.limits[name]"
        assert tab.evaluate(limit, "maxBindGroups") >= 4


def test_values_files_and_errors_come_through(browser, tmp_path):
    (tmp_path / "a.html").write_text("<input type=file><script>missing()</script>")
    with pytest.raises(AssertionError, match="missing is not defined"), new_tab(browser) as tab:
        tab.goto((tmp_path / "a.html").as_uri())
        tab.set_input_files("input", tmp_path / "a.html")
        assert tab.evaluate("document.querySelector('input').files[0].name") == "a.html"
        echoed = tab.evaluate("async (x) => ({ x, y: Float32Array.of(1 / 0) })", [None, '"'])
        assert echoed == {"x": [None, '"'], "y": [float("inf")]}
        with pytest.raises(Exception, match="RangeError: no"):
            tab.evaluate("Promise.reject(new RangeError('no'))")
