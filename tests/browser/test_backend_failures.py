"""Each way in which a browser is missing, ends or fails."""

import gc
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from browsers import BROWSERS, SPIN, link_of, need_browser

import webgpu_ops as wo
from webgpu_ops.backends import browser as backend
from webgpu_ops.backends.browser import chromium, link, programs, server

# Lavapipe cuts an endless loop short, so it also gets more workgroups than it will ever finish.
ENDLESS = {"turns": 0, "workgroups": (65535, 65535)}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")


def only(name):
    return pytest.mark.parametrize("name", [name], indirect=True)


@pytest.fixture(params=BROWSERS)
def name(request):
    need_browser(request.param)
    return request.param


@pytest.fixture
def fresh(name):
    return lambda: wo.Context(backend=name)


def family(root):
    """The command lines of a process and of all its descendants, by id."""
    found = {root: Path(f"/proc/{root}/cmdline").read_text()}
    for listing in Path(f"/proc/{root}/task").glob("*/children"):
        for child in listing.read_text().split():
            found |= family(int(child))
    return found


def processes_of(context):
    """Playwright's driver or Firefox's keeper, the browser, and the browser's helpers."""
    process = link_of(context)._running.process
    if context.adapter.backend == "chromium":
        process = int(Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1])
    return family(process)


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


@pytest.mark.parametrize("missing", BROWSERS)
def test_a_missing_browser_says_what_to_do(missing, monkeypatch, tmp_path):
    variable = f"WEBGPU_OPS_{missing.upper()}"
    monkeypatch.setenv(variable, str(tmp_path / "browser"))
    with pytest.raises(wo.DeviceError, match=rf"{variable} is .* not a program"):
        wo.Context(backend=missing)
    monkeypatch.delenv(variable)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(programs.Program, "_usual_places", lambda program: [])
    with pytest.raises(wo.DeviceError, match="Install one"):
        wo.Context(backend=missing)


def test_a_wrong_program_or_timeout_says_what_to_do(name, fresh, monkeypatch):
    monkeypatch.setenv(f"WEBGPU_OPS_{name.upper()}", sys.executable)
    with pytest.raises(wo.DeviceError, match=r"cannot start .* Check that it runs"):
        fresh()
    monkeypatch.setenv(f"WEBGPU_OPS_{name.upper()}_TIMEOUT", "soon")
    with pytest.raises(wo.ArgumentError, match="must be a number of seconds"):
        fresh()


@on_linux
@only("firefox")
@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (
            "printf 'no libgtk\\nno XPCOM\\n' >&2; exit 3",
            "exit status 3, after 'no libgtk no XPCOM'",
        ),
        ("kill -SEGV $$", "exit status 11"),
        ("wait", "silent for 3 s"),
    ],
)
def test_a_program_that_dies_or_hangs_as_it_starts_leaves_nothing(
    fresh, monkeypatch, tmp_path, ending, cause
):
    program, notes = tmp_path / "fire fox", tmp_path / "notes"
    program.write_text(f'#!/bin/sh\nsleep 300 &\necho $$ $! "$HOME" > "{notes}"\n{ending}\n')
    program.chmod(0o755)
    monkeypatch.setenv("WEBGPU_OPS_FIREFOX", str(program))
    if ending == "wait":
        monkeypatch.setattr(link, "_START_SECONDS", 3)
    with pytest.raises(wo.DeviceError, match=f"cannot start .*fire fox: {cause}"):
        fresh()
    *processes, profile = notes.read_text().strip().split(maxsplit=2)
    assert_all_end(processes)
    assert not Path(profile).exists()


@only("chromium")
def test_a_missing_extra_says_what_to_do(fresh, monkeypatch):
    monkeypatch.setitem(sys.modules, "playwright.sync_api", None)
    with pytest.raises(wo.DeviceError, match=r"pip install .*\[browser\]"):
        fresh()


@only("chromium")
@on_linux
def test_the_sandbox_is_on_except_for_root_and_its_failure_says_what_to_do(
    fresh, monkeypatch, tmp_path
):
    monkeypatch.delenv("WEBGPU_OPS_CHROMIUM_SANDBOX", raising=False)
    for user in (0, 1000):
        monkeypatch.setattr(os, "geteuid", lambda user=user: user)
        assert chromium._wants_sandbox() == bool(user)
    program = tmp_path / "chromium"
    program.write_text("#!/bin/sh\necho 'No usable sandbox!' >&2\nexit 1\n")
    program.chmod(0o755)
    monkeypatch.setenv("WEBGPU_OPS_CHROMIUM", str(program))
    with pytest.raises(wo.DeviceError, match="set WEBGPU_OPS_CHROMIUM_SANDBOX=0"):
        fresh()
    monkeypatch.setenv("WEBGPU_OPS_CHROMIUM_SANDBOX", "0")
    assert not chromium._wants_sandbox()


@only("chromium")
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
@only("chromium")
def test_a_dropped_context_finishes_reads_and_leaves_no_process(fresh):
    context = fresh()
    processes, read = processes_of(context), context.tensor([3.0]).read()
    del context
    gc.collect()
    assert read.result().tolist() == [3]
    assert_all_end(processes)


@on_linux
@pytest.mark.parametrize("killed", [False, True])
def test_a_program_that_ends_or_is_killed_leaves_nothing(name, killed, tmp_path):
    program = (
        f"import webgpu_ops as wo; ctx = wo.Context(backend={name!r}); print(flush=True); input();"
        "(ctx.tensor([2]) * 21).read().add_done_callback(lambda read: print(read.result()))"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # Chromium makes a socket in its temporary folder, whose path must therefore be short.
    folders = dict.fromkeys(("HOME", "TMPDIR"), str(tmp_path)) if name == "firefox" else {}
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, text=True, env=os.environ | folders, **pipes) as child:
        child.stdout.readline()
        processes = family(child.pid)
        if killed:
            child.kill()
        else:
            output, errors = child.communicate("\n", timeout=120)
            assert (output, "Traceback" in errors) == ("[42]\n", False)
    assert_all_end(processes)
    assert list(tmp_path.iterdir()) == []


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
import sys, webgpu_ops as wo
ctx = wo.Context(backend=sys.argv[1])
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
spin(x, **{ENDLESS})
read = x.read()
try:
    print(flush=True)
    ctx.close()
except KeyboardInterrupt:
    print(read.exception())
"""


@on_linux
def test_ctrl_c_in_a_wait_loses_nothing_and_in_close_ends_an_endless_kernel(each_browser):
    if each_browser.adapter.kind != "cpu":
        pytest.skip("an endless kernel can freeze a desktop's GPU")
    command = [sys.executable, "-c", INTERRUPTED, each_browser.adapter.backend]
    pipes = {"stdout": subprocess.PIPE}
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
    ("name", "victim", "blow", "cause"),
    [
        ("chromium", "browser", "SIGKILL", "crashed"),
        ("chromium", "--type=renderer", "SIGKILL", "crashed"),
        ("chromium", "--type=gpu-process", "SIGKILL", "lost"),
        ("chromium", "--type=", "SIGSTOP", "has not answered"),
        ("firefox", "--headless", "SIGKILL", "crashed"),
        ("firefox", "-isForBrowser", "SIGKILL", "crashed"),
        ("firefox", "--headless", "SIGSTOP", "has not answered"),
    ],
    indirect=["name"],
)
def test_a_crash_or_a_freeze_fails_every_read_for_good(fresh, monkeypatch, victim, blow, cause):
    with fresh() as context:
        processes, x = processes_of(context), context.zeros(2, "uint32")
        context.kernel(SPIN)(x, **ENDLESS)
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
        spin, turns, groups = context.kernel(SPIN), 30_000, 128
        spin(x, turns=1, threads=1)
        context.wait()
        start = time.monotonic()
        spin(x, turns=turns, workgroups=groups)
        context.wait()
        # One batch that takes about twice the time allowed, in parts of about a twentieth.
        groups = 1 + int(groups * 0.1 / (time.monotonic() - start))
        link_of(context)._timeout = 2
        for _ in range(40):
            spin(x, turns=turns, workgroups=groups)
            if context.adapter.backend == "firefox":  # It shows no progress within a batch.
                context.wait()
        assert x.numpy()[1] == 42
        spin(x, **ENDLESS)
        with pytest.raises(wo.DeviceError, match=r"endless loop.*WEBGPU_OPS_[A-Z]+_TIMEOUT"):
            x.numpy()
    assert_all_end(processes)
