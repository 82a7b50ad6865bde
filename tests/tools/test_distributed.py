"""wo.distributed and the GPT-2 example, with two processes on loopback."""

import contextlib
import dataclasses
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from small_models import TEXT, write_letter_gpt2

import webgpu_ops as wo
from webgpu_ops.testing import assert_close

pytest.importorskip("torch")

ROOT = Path(__file__).parents[2]
LOOPBACK = {"linux": {"GLOO_SOCKET_IFNAME": "lo"}, "darwin": {"GLOO_SOCKET_IFNAME": "lo0"}}
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
TORCHRUN += ["--nproc-per-node=2"]


@contextlib.contextmanager
def started(*arguments):
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | LOOPBACK.get(sys.platform, {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        # Not kill: torchrun needs the chance to stop its workers.
        deadline = threading.Timer(600, process.terminate)
        deadline.start()
        try:
            yield process
        finally:
            deadline.cancel()
            process.terminate()


def finish(process, status=0):
    output = process.stdout.read()
    assert process.wait() == status, output
    return output


def losses(output):
    return {int(step): float(loss) for step, loss in re.findall(r"step (\d+): loss (\S+)", output)}


def test_broadcasting_and_averaging(tmp_path):
    store = (tmp_path / "store").as_uri()
    with (
        started("tests/support/two_ranks.py", 0, store) as first,
        started("tests/support/two_ranks.py", 1, store) as second,
    ):
        finish(second, status=9)
        finish(first)


def test_a_job_dies_with_a_worker_and_resumes_to_the_losses_of_one_process(tmp_path):
    write_letter_gpt2(tmp_path)
    (tmp_path / "text").write_text(TEXT, encoding="utf-8")
    script = ["examples/train_gpt2.py", tmp_path / "text", "--model", tmp_path, "--length=11"]
    script += ["--out", tmp_path / "out", "--lr=0.01", "--sample=0"]
    saving = [*script, "--save-every=4", "--checkpoints", tmp_path / "saved"]

    with started(*TORCHRUN, *saving, "--batch=2", "--steps=100000") as job:
        output = ""
        while 6 not in losses(output) and (line := job.stdout.readline()):
            output += line
        assert 6 in losses(output), output
        worker = int(re.search(r"Rank 1 is process (\d+)", output)[1])
        os.kill(worker, getattr(signal, "SIGKILL", signal.SIGTERM))
        before = losses(output + finish(job, status=1))
    assert not (tmp_path / "out" / "model.safetensors").exists()

    # A save that was cut off leaves this behind.
    (tmp_path / "saved" / "unfinished-step").mkdir(exist_ok=True)
    last = max(before) + 5
    with started(*TORCHRUN, *saving, "--batch=2", f"--steps={last}") as job:
        after = losses(finish(job))
    assert min(after) > 4
    assert all(after[step] == before[step] for step in after.keys() & before.keys())
    assert f"step-{last}" in os.listdir(tmp_path / "saved")

    # One process can take over, too.
    with started(*saving, "--batch=4", f"--steps={last + 2}") as job:
        alone = losses(finish(job))
    assert list(alone) == [last + 1, last + 2]
    with started(*script, "--batch=4", f"--steps={last + 2}") as job:
        expected = list(losses(finish(job)).values())
    assert_close(list((before | after | alone).values()), expected, rtol=0, atol=2e-4)
    assert expected[-1] < expected[0] - 0.3

    with started(*saving, "--batch=2", "--steps=100000") as job:
        assert "--batch times processes 4, but this run has 2" in finish(job, status=1)


def test_each_process_gets_a_card_of_its_own(ctx, monkeypatch):
    def chosen():
        names = []
        for rank in range(4):
            monkeypatch.setenv("LOCAL_RANK", str(rank))
            names.append(wo.distributed.local_adapter().name)
        return names

    cards = [
        ("a", "discrete", "vulkan"),
        ("bx", "discrete", "vulkan"),
        ("cx", "discrete", "vulkan"),
    ]
    cards += [("a", "discrete", "dx12"), ("d", "integrated", "vulkan")]
    cards += [("e", "cpu", "vulkan"), ("f", "cpu", "vulkan")]
    found = [
        dataclasses.replace(ctx.adapter, name=name, kind=kind, backend=backend, driver="")
        for name, kind, backend in cards
    ]
    monkeypatch.setattr(wo.distributed, "adapters", lambda: found)
    for wanted, names in [("", "a bx cx a"), ("X [", "bx cx bx cx"), ("cpu", "e e e e")]:
        monkeypatch.setenv("WEBGPU_OPS_ADAPTER", wanted)
        assert chosen() == names.split()
    monkeypatch.setenv("LOCAL_RANK", "-1")
    with pytest.raises(wo.ArgumentError, match="LOCAL_RANK"):
        wo.distributed.local_adapter()


def test_bad_arguments(ctx):
    parameters = {"x": ctx.zeros(2)}
    for call, cause in [
        (lambda: wo.distributed.average_gradients(parameters), "init_process_group"),
        (lambda: wo.distributed.average_gradients(parameters, bucket_bytes=0), "bucket_bytes"),
        (lambda: wo.distributed.broadcast_parameters([ctx.zeros(2)]), "must be a dict"),
    ]:
        with pytest.raises(wo.Error, match=cause):
            call()
