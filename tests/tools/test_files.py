"""Files that are cut short, damaged or of another kind, and saves that are interrupted."""

import json
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading

import numpy as np
import pytest
from safetensors.numpy import save_file
from small_models import write_gpt2

import webgpu_ops as wo
from webgpu_ops.archives import write_archive
from webgpu_ops.cli._options import read_array
from webgpu_ops.files import replacing
from webgpu_ops.testing import _snapshots

VALUES = np.float32([[1, -2.5, 3], [4, 5, 6]])


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "my größe 模型").mkdir()
    return path


@pytest.fixture
def optimizer(ctx):
    x = ctx.tensor(VALUES, requires_grad=True)
    x.grad, made = ctx.tensor(VALUES), wo.optim.AdamW({"x": x})
    made.step()
    return made


def state_of(optimizer):
    slots = {key: x.numpy().tolist() for key, x in optimizer._slots.items()}
    return optimizer._settings(), dict(optimizer._steps), slots


def cuts(whole):
    return (whole[:length] for length in range(0, len(whole), 5))


def flips(whole):
    for at in range(0, len(whole), 3):
        yield whole[:at] + bytes([whole[at] ^ (1 << at % 8)]) + whole[at + 1 :]


def naming(path):
    return pytest.raises(wo.ArgumentError, match=re.escape(str(path)))


def test_a_damaged_state_is_refused_or_loads_the_same(optimizer, folder):
    optimizer.save(path := folder / "state")
    whole, expected = path.read_bytes(), state_of(optimizer)
    for data in cuts(whole):
        path.write_bytes(data)
        with naming(path):
            optimizer.load(path)
    for data in flips(whole):
        path.write_bytes(data)
        try:
            optimizer.load(path)
        except wo.ArgumentError as error:
            assert str(path) in str(error)
        else:
            assert state_of(optimizer) == expected
    assert state_of(optimizer) == expected


@pytest.mark.parametrize(
    ("changes", "arrays", "cause"),
    [
        ({"steps": {"x": -1}}, {}, "steps must be at least 0"),
        ({"steps": {"x": "1"}}, {}, "steps must be an integer"),
        ({"settings": None}, {"values": VALUES}, "not an optimizer's state"),
        ({}, {"third/x": VALUES}, "no place for 'third/x'"),
        ({}, {"first/x": VALUES.astype(str)}, "not float32"),
    ],
)
def test_a_mismatched_state_changes_nothing(optimizer, folder, changes, arrays, cause):
    settings, steps, _ = before = state_of(optimizer)
    header = {"format": 1, "settings": settings, "steps": steps}
    write_archive(folder / "state", header | changes, arrays)
    with pytest.raises(wo.ArgumentError, match=f"cannot load .*state: .*{cause}"):
        optimizer.load(folder / "state")
    assert state_of(optimizer) == before


def test_a_damaged_snapshot_fails_or_reads_the_same(folder):
    write_archive(path := folder / "s.npz", {"format": 1}, {"values": VALUES}, compressed=True)
    whole = path.read_bytes()
    for data in *cuts(whole), *flips(whole):
        path.write_bytes(data)
        try:
            found = _snapshots._read(path, VALUES, None)
        except AssertionError as error:
            assert re.match("it cannot be read: .", str(error))
        else:
            assert (len(data), found.tolist()) == (len(whole), VALUES.tolist())


def test_cut_safetensors_and_npy_files(ctx, folder):
    wo.save(tensors := folder / "x.safetensors", {"x": ctx.tensor(VALUES)})
    np.save(array := folder / "x.npy", VALUES)
    for path, load in (tensors, lambda path: wo.load(ctx, path)), (array, read_array):
        for data in cuts(path.read_bytes()):
            path.write_bytes(data)
            with naming(path):
                load(path)


@pytest.mark.parametrize("dtype", [">f2", ">f4", ">f8", ">i4", ">u4", ">i8", "<f4"])
@pytest.mark.parametrize("order", "CF")
def test_npy_in_any_order_of_axes_and_bytes(ctx, folder, dtype, order):
    values = np.arange(24).reshape(2, 3, 4)
    np.save(path := folder / "x.npy", np.array(values, dtype, order=order))
    for array in read_array(path), np.load(path, mmap_mode="r"):
        assert (ctx.tensor(array) + 1).numpy().tolist() == (values + 1).tolist()


def test_a_sharded_checkpoint_names_its_bad_file(ctx, folder):
    arrays = write_gpt2(folder)
    (folder / "model.safetensors").unlink()
    shards = {name: f"model-{at % 2}.safetensors" for at, name in enumerate(arrays)}
    for shard in set(shards.values()):
        save_file({name: x for name, x in arrays.items() if shards[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    for path in list(folder.iterdir()):
        whole = path.read_bytes()
        for data in b"", whole[:-1], b"[" * 100_000:
            path.write_bytes(data)
            with naming(path):
                wo.models.load(ctx, folder)
        path.write_bytes(whole)
    assert wo.models.load(ctx, folder).parameters().keys() == arrays.keys()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_nothing_is_unpickled(ctx, optimizer, folder):
    trap = np.array(Trap(folder / "sprung"))
    write_gpt2(folder)
    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(trap))
    np.save(folder / "x.npy", trap)
    np.savez(folder / "x.npz", header=trap)
    with pytest.raises(wo.ArgumentError, match="never opened"):
        wo.models.load(ctx, folder)
    for name in "pytorch_model.bin", "x.npy", "x.npz":
        for load in optimizer.load, read_array, lambda path: wo.load(ctx, path):
            with naming(folder / name):
                load(folder / name)
        with pytest.raises(AssertionError, match="cannot be read"):
            _snapshots._read(folder / name, VALUES, None)
    assert not (folder / "sprung").exists()
    np.load(folder / "x.npy", allow_pickle=True)
    assert (folder / "sprung").exists()


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_interrupted_save_leaves_the_earlier_files(ctx, optimizer, folder, monkeypatch, failure):
    def fail(_):
        raise failure

    write_gpt2(folder)
    model, x = wo.models.load(ctx, folder), ctx.tensor(VALUES)
    with ctx.record() as recording, ctx.profile() as profile:
        y = x + 1
    saves = {
        "": model.save,
        "state": optimizer.save,
        "x.safetensors": lambda path: wo.save(path, {"x": x}),
        "trace.json": profile.save,
        "page.html": lambda path: recording.export(path, inputs={"x": x}, outputs={"y": y}),
    }
    for name in filter(None, saves):
        (folder / name).write_text("earlier")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    monkeypatch.setattr(os, "fsync", fail)
    for name, save in saves.items():
        with (
            naming(folder / name) if isinstance(failure, OSError) else pytest.raises(type(failure))
        ):
            save(folder / name)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGKILL")
def test_a_save_that_is_killed_leaves_the_earlier_file(folder):
    (path := folder / "state").write_text("earlier")
    program = """if True:
        import os, pathlib, signal, sys, numpy
        from webgpu_ops.archives import write_archive
        class Fatal:
            def __array__(self, *_, **__): os.kill(os.getpid(), signal.SIGKILL)
        write_archive(pathlib.Path(sys.argv[1]), {}, {"a": numpy.ones(99999), "b": Fatal()})"""
    assert subprocess.run([sys.executable, "-c", program, path]).returncode == -signal.SIGKILL
    assert path.read_text() == "earlier"


def test_a_save_waits_for_a_reader_to_let_go(ctx, folder):
    """Windows does not replace a file that is open."""
    (path := folder / "state").write_text("earlier")
    (closer := threading.Timer(0.2, path.open().close)).start()
    wo.save(path, {"x": ctx.tensor(VALUES)})
    closer.join()
    assert wo.load(ctx, path)["x"].numpy().tolist() == VALUES.tolist()


def test_a_name_as_long_as_the_system_allows(ctx, folder):
    wo.save(path := folder / ("x" * 250), {"x": ctx.tensor(VALUES)})
    assert wo.load(ctx, path)["x"].numpy().tolist() == VALUES.tolist()


@pytest.mark.skipif(os.name != "posix", reason="links, modes and pipes as on POSIX")
def test_a_saver_treats_an_existing_file_as_open_would(ctx, tmp_path):
    def save(path, value):
        wo.save(path, {"x": ctx.tensor([value])})

    def stored(path):
        return wo.load(ctx, path)["x"].item()

    target, link, twin, pipe, plain = (tmp_path / name for name in "abcde")
    link.symlink_to(target)
    save(link, 1)
    plain.touch()
    assert target.stat().st_mode == plain.stat().st_mode
    target.chmod(0o640)
    save(link, 2)
    assert (link.is_symlink(), stored(target), target.stat().st_mode & 0o777) == (True, 2, 0o640)
    twin.hardlink_to(target)
    save(link, 3)
    assert stored(twin) == 3
    with pytest.raises(KeyError), replacing(link) as temporary:
        temporary.write_text("half")
        raise KeyError
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        save(pipe, 3)
        assert (reader.read(), pipe.is_fifo()) == (target.read_bytes(), True)
    with tempfile.TemporaryFile(dir=tmp_path) as unnamed:
        save(f"/dev/fd/{unnamed.fileno()}", 3)
        unnamed.seek(0)
        assert unnamed.read() == target.read_bytes()
    assert {each.name for each in tmp_path.iterdir()} == set("abcde")
