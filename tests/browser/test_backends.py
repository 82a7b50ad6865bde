"""The browser backends: their contract with the runtime."""

import asyncio
import http.client
import subprocess
import sys
import timeit
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from browsers import SPIN, link_of

import webgpu_ops as wo
from webgpu_ops.backends.browser import device, link, server
from webgpu_ops.backends.interface import BROWSER_FEATURES


def test_the_adapter_is_the_browsers_whatever_the_environment_names(each_browser):
    assert each_browser.adapter.driver.lower().startswith(f"{each_browser.adapter.backend} 1")
    assert each_browser.features <= BROWSER_FEATURES


def test_writes_reads_and_kernels_keep_their_order_inside_an_event_loop(each_browser):
    async def main():
        x, reads = each_browser.zeros(3), []
        for value in range(40):
            x.write(np.full(3, value))
            x += 0.5
            reads.append(x.read())
        return [(await read)[0] for read in reads]

    assert asyncio.run(main()) == [value + 0.5 for value in range(40)]


def test_100_mb_go_up_and_come_back(each_browser):
    data = np.arange(25_000_000, dtype="uint32")
    assert np.array_equal(each_browser.tensor(data).numpy(), data)


def test_replays_and_profiles(each_browser):
    x = each_browser.zeros(5)
    with each_browser.record() as recording:
        x += 1
    with each_browser.profile() as profile:
        for _ in range(200):
            recording.replay()
    assert x.numpy().tolist() == [201] * 5
    assert {kernel.calls for kernel in profile.kernels.values()} == {200}


def test_overrides_and_gaps_between_groups(each_browser):
    kernel = each_browser.kernel("""
        override gain: f32;
        override negate = false;
        @group(2) @binding(3) var<storage, read_write> x: array<f32>;
        @group(0) @binding(1) var<uniform> a: f32;
        @group(2) @binding(0) var<uniform> b: f32;
        @compute @workgroup_size(1) fn main() { x[0] = select(gain, -gain, negate) * a + b; }""")
    x = each_browser.zeros(1)
    kernel(x, gain=3, negate=True, a=10, b=1, threads=1)
    assert x.item() == -29


def test_what_only_wgpu_accepts_fails_at_its_template_line(chromium, ctx, tmp_path):
    path = tmp_path / "mixed.wgsl.j2"
    path.write_text(
        "{% for i in range(5) %}\nconst c{{ i }} = {{ i }};\n{% endfor %}\n"
        "@compute @workgroup_size(1) fn main() {\n    let a = c1 > 0 && c2 > 0 || c3 > 0;\n}"
    )
    ctx.kernel(path)
    with pytest.raises(wo.ShaderError, match=r"mixed.wgsl.j2:5: mixing '&&' and '\|\|'"):
        chromium.kernel(path)
    assert (chromium.tensor(2.0) * 2).item() == 4


def test_firefox_gives_a_shaders_line_and_goes_on(firefox):
    with pytest.raises(wo.ShaderError, match=r":2: no definition in scope for identifier: `z`"):
        firefox.kernel("@compute @workgroup_size(1) fn main() {\n let a = z; }")
    assert (firefox.tensor(2.0) * 2).item() == 4


def test_a_read_does_not_wait_for_firefoxs_timer(firefox):
    """It ticks every 100 ms. benchmarks/browser.py has the true time, on an idle machine."""
    x = firefox.zeros(1)
    assert any(timeit.timeit(lambda: (x + 1).item(), number=1) < 0.06 for _ in range(300))


def test_the_plugin_runs_a_project_in_firefox(firefox):
    project = Path(__file__).parents[2] / "examples" / "kernel_project"
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--gpu=firefox"]
    run = subprocess.run(command, cwd=project, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stdout
    assert f"gpu=firefox: {firefox.adapter}" in run.stdout and " 7 passed in " in run.stdout


def test_a_long_loop_is_right_or_raises(each_browser):
    x, value = each_browser.zeros(2, "uint32"), 0
    each_browser.kernel(SPIN)(x, turns=100_000, threads=1)
    for _ in range(100_000):
        value = (value * 1664525 + 1013904223) % 2**32
    if each_browser._traits.cuts_loops:
        assert each_browser._traits.limits_nesting
        with pytest.raises(wo.LimitError, match="loop"):
            x.numpy()
    else:
        assert x.numpy().tolist() == [value, 1]


def test_an_index_out_of_range_is_reported(each_browser):
    with pytest.raises(wo.ArgumentError, match="index 7 is out of range"):
        wo.ops.embedding(each_browser.zeros((3, 4)), each_browser.tensor([7])).numpy()


def test_a_lack_of_memory_is_a_limit_error_that_loses_nothing(chromium):
    if "SwiftShader" not in chromium.adapter.name:
        pytest.skip("counts on SwiftShader, which cannot allocate its own largest buffer")
    kept = chromium.tensor([1.0]) + 1
    with pytest.raises(wo.LimitError, match="out of memory"):
        chromium.empty(chromium.limits["max-buffer-size"] // 4)
    assert kept.item() == 2


def test_a_read_that_cannot_be_made_is_a_limit_error_that_loses_nothing(chromium, monkeypatch):
    x = chromium.zeros(1 << 18)
    x += 1

    def without_memory(method, **arguments):
        return link.Reply(None, [], {"name": "OutOfMemoryError", "message": "none left"})

    for where, name, value, cause in [
        (link_of(chromium), "call", without_memory, "no memory for 1,048,576 bytes"),
        (device, "_MOST_READ_BYTES", 1000, "at most 1,000 bytes at once"),
    ]:
        with monkeypatch.context() as patch, pytest.raises(wo.LimitError, match=cause):
            patch.setattr(where, name, value)
            x.read()
    assert np.array_equal(x.numpy(), np.ones(1 << 18))


def test_threads_share_a_context(chromium):
    def count(start):
        x = chromium.tensor([start])
        return [(x := x + 1).item() for _ in range(10)]

    with ThreadPoolExecutor(4) as pool:
        counts = list(pool.map(count, range(0, 40, 10)))
    assert np.array_equal(counts, np.arange(1, 41).reshape(4, 10))


def test_broken_connections_lose_no_work_and_repeat_none(chromium, monkeypatch):
    respond, turns = server._Handler._respond, Counter()

    def sometimes_break(handler, parts):
        turns[handler.command] += 1
        if turns[handler.command] % 3 == 0:
            raise ConnectionError
        respond(handler, parts)

    x = chromium.zeros(1)
    monkeypatch.setattr(server._Handler, "_respond", sometimes_break)
    for _ in range(12):
        x += 1
        chromium.wait()
    assert x.item() == 12
    assert min(turns["GET"], turns["POST"]) > 12


def test_the_server_is_on_loopback_and_answers_only_with_the_token(chromium):
    address, token = link_of(chromium)._server.server_address, link_of(chromium)._server.token

    def status(method, path):
        connection = http.client.HTTPConnection(*address, timeout=30)
        connection.request(method, path)
        return connection.getresponse().status

    assert address[0] == "127.0.0.1"
    assert status("GET", f"/{token}/executor.js") == 200
    for path in ("/executor.js", "/wrong/next", "//next", f"/{token}/../server.py"):
        assert status("GET", path) == 404
    assert status("POST", "/wrong/reply") == 404
