"""The Chromium backend: its contract with the runtime, and each way in which a browser fails."""

import asyncio
import gc
import http.client
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from browsers import need_chromium

import webgpu_ops as wo
from webgpu_ops.backends import browser as backend
from webgpu_ops.backends.browser import browser, device, link, server
from webgpu_ops.backends.interface import BROWSER_FEATURES

SPIN = """
@group(0) @binding(0) var<storage, read_write> x: array<u32>;
@group(0) @binding(1) var<uniform> turns: u32;
@compute @workgroup_size(1)
fn main() {
    var value = x[0];
    for (var i = 0u; i < turns || turns == 0u; i++) { value = value * 1664525u + 1013904223u; }
    x[0] = value;
    x[1] += 1u;
}"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")


@pytest.fixture
def fresh():
    need_chromium()
    return lambda: wo.Context(backend="chromium")


def link_of(context):
    return context._queue.device._link


def family(root):
    """The command lines of a process and of all its descendants, by id."""
    found = {root: Path(f"/proc/{root}/cmdline").read_text()}
    for listing in Path(f"/proc/{root}/task").glob("*/children"):
        for child in listing.read_text().split():
            found |= family(int(child))
    return found


def processes_of(context):
    """Playwright's driver, the browser, and the browser's helpers."""
    status = Path(f"/proc/{link_of(context)._running.process}/stat").read_text()
    return family(int(status.rpartition(")")[2].split()[1]))


def assert_all_end(processes):
    def alive(process):
        try:
            return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
        except OSError:
            return False

    deadline = time.monotonic() + 60
    while any(map(alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert processes
    assert list(filter(alive, processes)) == []


def test_the_adapter_is_the_browsers_whatever_the_environment_names(chromium):
    assert chromium.adapter.backend == "chromium"
    assert chromium.features <= BROWSER_FEATURES


def test_writes_reads_and_kernels_keep_their_order_inside_an_event_loop(chromium):
    async def main():
        x, reads = chromium.zeros(3), []
        for value in range(40):
            x.write(np.full(3, value))
            x += 0.5
            reads.append(x.read())
        return [(await read)[0] for read in reads]

    assert asyncio.run(main()) == [value + 0.5 for value in range(40)]


def test_100_mb_go_up_and_come_back(chromium):
    data = np.arange(25_000_000, dtype="uint32")
    assert np.array_equal(chromium.tensor(data).numpy(), data)


def test_replays_and_profiles(chromium):
    x = chromium.zeros(5)
    with chromium.record() as recording:
        x += 1
    with chromium.profile() as profile:
        for _ in range(200):
            recording.replay()
    assert x.numpy().tolist() == [201] * 5
    assert {kernel.calls for kernel in profile.kernels.values()} == {200}


def test_overrides_and_gaps_between_groups(chromium):
    kernel = chromium.kernel("""
        override gain: f32;
        override negate = false;
        @group(2) @binding(3) var<storage, read_write> x: array<f32>;
        @group(0) @binding(1) var<uniform> a: f32;
        @group(2) @binding(0) var<uniform> b: f32;
        @compute @workgroup_size(1) fn main() { x[0] = select(gain, -gain, negate) * a + b; }""")
    x = chromium.zeros(1)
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


def test_an_index_out_of_range_is_reported(chromium):
    with pytest.raises(wo.ArgumentError, match="index 7 is out of range"):
        wo.ops.embedding(chromium.zeros((3, 4)), chromium.tensor([7])).numpy()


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


def test_a_missing_browser_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setenv("WEBGPU_OPS_CHROMIUM", str(tmp_path / "chrome"))
    with pytest.raises(wo.DeviceError, match=r"WEBGPU_OPS_CHROMIUM is .* not a program"):
        wo.Context(backend="chromium")
    monkeypatch.delenv("WEBGPU_OPS_CHROMIUM")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(browser, "_usual_places", list)
    with pytest.raises(wo.DeviceError, match="Install one"):
        wo.Context(backend="chromium")


def test_a_missing_extra_or_a_wrong_program_says_what_to_do(fresh, monkeypatch):
    monkeypatch.setenv("WEBGPU_OPS_CHROMIUM", sys.executable)
    with pytest.raises(wo.DeviceError, match=r"cannot start .* Check that it runs"):
        fresh()
    monkeypatch.setitem(sys.modules, "playwright.sync_api", None)
    with pytest.raises(wo.DeviceError, match=r"pip install .*\[browser\]"):
        fresh()
    monkeypatch.setenv("WEBGPU_OPS_CHROMIUM_TIMEOUT", "soon")
    with pytest.raises(wo.ArgumentError, match="must be a number of seconds"):
        fresh()


@on_linux
def test_the_sandbox_is_on_except_for_root_and_its_failure_says_what_to_do(
    fresh, monkeypatch, tmp_path
):
    monkeypatch.delenv("WEBGPU_OPS_CHROMIUM_SANDBOX", raising=False)
    for user in (0, 1000):
        monkeypatch.setattr(os, "geteuid", lambda user=user: user)
        assert browser._wants_sandbox() == bool(user)
    program = tmp_path / "chromium"
    program.write_text("#!/bin/sh\necho 'No usable sandbox!' >&2\nexit 1\n")
    program.chmod(0o755)
    monkeypatch.setenv("WEBGPU_OPS_CHROMIUM", str(program))
    with pytest.raises(wo.DeviceError, match="set WEBGPU_OPS_CHROMIUM_SANDBOX=0"):
        fresh()
    monkeypatch.setenv("WEBGPU_OPS_CHROMIUM_SANDBOX", "0")
    assert not browser._wants_sandbox()


def test_a_browser_that_at_first_offers_no_adapter_is_asked_again(fresh, monkeypatch, tmp_path):
    scripts = shutil.copytree(server.SCRIPTS, tmp_path / "js")
    restarting = """
        const ask = GPU.prototype.requestAdapter;
        let asked = 0;
        GPU.prototype.requestAdapter = async function (request) {
            return asked++ < 6 ? null : ask.call(this, request);
        };"""
    (scripts / "backend.js").write_text(restarting + (scripts / "backend.js").read_text())
    monkeypatch.setattr(server, "SCRIPTS", scripts)
    with fresh() as context:
        assert context.tensor(4).item() == 4


@on_linux
def test_close_finishes_reads_and_leaves_no_process(fresh, monkeypatch):
    # With a GPU but no driver that Chromium can use, a second start must succeed.
    monkeypatch.setattr(backend, "gpu_needs_vulkan", lambda: True)
    monkeypatch.setattr(backend, "_VULKAN_SECONDS", 1)
    with fresh() as context:
        processes, read = processes_of(context), (context.tensor([1.0]) + 1).read()
    assert read.result(0).tolist() == [2]
    assert_all_end(processes)


@on_linux
def test_a_dropped_context_finishes_reads_and_leaves_no_process(fresh):
    context = fresh()
    processes, read = processes_of(context), context.tensor([3.0]).read()
    del context
    gc.collect()
    assert read.result().tolist() == [3]
    assert_all_end(processes)


@on_linux
@pytest.mark.parametrize("killed", [False, True])
def test_a_program_that_ends_or_is_killed_leaves_no_process(killed):
    need_chromium()
    program = (
        "import webgpu_ops as wo; ctx = wo.Context(backend='chromium'); print(flush=True); input();"
        "(ctx.tensor([2]) * 21).read().add_done_callback(lambda read: print(read.result()))"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) as child:
        child.stdout.readline()
        processes = family(child.pid)
        if killed:
            child.kill()
        else:
            output, errors = child.communicate("\n", timeout=120)
            assert (output, "Traceback" in errors) == ("[42]\n", False)
    assert_all_end(processes)


@on_linux
def test_a_forked_child_is_refused_and_keeps_no_process_alive(fresh):
    with fresh() as context:
        processes, x = processes_of(context), context.tensor([5.0])
        ours, theirs = multiprocessing.Pipe()

        def use_it():
            with pytest.raises(wo.DeviceError) as caught:
                x.numpy()
            context.close()
            theirs.send(str(caught.value))
            theirs.recv()

        child = multiprocessing.get_context("fork").Process(target=use_it, daemon=True)
        child.start()
        assert ours.poll(60) and "'spawn'" in ours.recv()
        assert x.item() == 5
    assert_all_end(processes)
    ours.send("done")
    child.join()


INTERRUPTED = f"""
import webgpu_ops as wo
ctx = wo.Context(backend="chromium")
spin, x = ctx.kernel({SPIN!r}), ctx.zeros(2, "uint32")
done = 0
try:
    print(flush=True)
    while True:
        spin(x, turns=1000, threads=1)
        done += 1
        x.numpy()
except KeyboardInterrupt:
    assert x.numpy()[1] - done in (0, 1)
spin(x, turns=0, threads=1)
read = x.read()
try:
    print(flush=True)
    ctx.close()
except KeyboardInterrupt:
    print(read.exception())
"""


@on_linux
def test_ctrl_c_in_a_wait_loses_nothing_and_in_close_ends_an_endless_kernel(chromium):
    if chromium.adapter.kind != "cpu":
        pytest.skip("an endless kernel can freeze a desktop's GPU")
    command, pipes = [sys.executable, "-c", INTERRUPTED], {"stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as child:
        try:
            for _ in range(2):
                child.stdout.readline()
                processes = family(child.pid)
                time.sleep(0.5)
                os.killpg(child.pid, signal.SIGINT)  # A terminal signals the whole group.
            assert child.communicate(timeout=120)[0] == "this Context is closed\n"
        finally:
            child.kill()
    assert child.returncode == 0
    assert_all_end(processes)


@on_linux
@pytest.mark.parametrize(
    ("victim", "blow", "cause"),
    [
        ("browser", "SIGKILL", "crashed"),
        ("--type=renderer", "SIGKILL", "crashed"),
        ("--type=gpu-process", "SIGKILL", "lost"),
        ("--type=", "SIGSTOP", "has not answered"),
    ],
)
def test_a_crash_or_a_freeze_fails_every_read_for_good(fresh, monkeypatch, victim, blow, cause):
    with fresh() as context:
        processes, x = processes_of(context), context.zeros(2, "uint32")
        context.kernel(SPIN)(x, turns=0, threads=1)
        reads = [x.read(), x.read()]
        victims = [process for process, command in processes.items() if victim in command]
        for process in [link_of(context)._running.process] if victim == "browser" else victims:
            os.kill(process, getattr(signal, blow))
        if blow == "SIGSTOP":
            monkeypatch.setattr(link, "_SILENCE_SECONDS", 1)
        for wait in (reads[0].result, reads[1].result, x.numpy, lambda: context.kernel(SPIN)):
            with pytest.raises(wo.DeviceError, match=f"make a new Context.*{cause}"):
                wait()
    assert_all_end(processes)


@on_linux
def test_long_work_goes_on_but_an_endless_kernel_is_ended(fresh):
    with fresh() as context:
        if context.adapter.kind != "cpu":
            pytest.skip("an endless kernel can freeze a desktop's GPU")
        processes, x = processes_of(context), context.zeros(2, "uint32")
        spin, turns = context.kernel(SPIN), 1 << 22
        spin(x, turns=1, threads=1)
        context.wait()
        start = time.monotonic()
        spin(x, turns=turns, threads=1)
        context.wait()
        # One batch that takes about twice the time allowed, in parts of about a twentieth.
        turns = int(turns * 0.1 / (time.monotonic() - start))
        link_of(context)._timeout = 2
        for _ in range(40):
            spin(x, turns=turns, threads=1)
        assert x.numpy()[1] == 42
        spin(x, turns=0, threads=1)
        with pytest.raises(wo.DeviceError, match=r"endless loop.*WEBGPU_OPS_CHROMIUM_TIMEOUT"):
            x.numpy()
    assert_all_end(processes)
