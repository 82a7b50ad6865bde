"""Tensors from other libraries, in files, and in notebooks."""

import array
import json
import re
import shlex
import sys
from importlib import metadata

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import webgpu_ops as wo
from webgpu_ops import extras
from webgpu_ops.runtime import display

VALUES = np.float32([[1, -2.5, 3], [4, 5, 6]])


def test_torch_tensors(ctx):
    torch = pytest.importorskip("torch")
    x = torch.tensor(VALUES, requires_grad=True)
    for given in [x, x * 1, x.T.contiguous().T, x.bfloat16(), x.double(), x.to_sparse()]:
        np.testing.assert_array_equal(ctx.tensor(given).numpy(), VALUES, strict=True)
    assert ctx.tensor(x.half()).dtype == "float16"
    assert ctx.tensor(torch.arange(3)).numpy().tolist() == [0, 1, 2]
    for given, cause in [(x.to("meta"), "meta tensor"), (x * 1j, "real numbers")]:
        with pytest.raises(wo.ArgumentError, match=cause):
            ctx.tensor(given)


def test_the_array_protocols(ctx):
    def refuse(*_, **__):
        raise TypeError("implicit conversion is not allowed")

    dlpack = {name: getattr(VALUES.T, name) for name in ("__dlpack__", "__dlpack_device__")}
    for members in [
        dlpack,
        dlpack | {"__array__": refuse},
        {"__array__": VALUES.T.__array__},
        {"__array_interface__": VALUES.T.__array_interface__},
    ]:
        np.testing.assert_array_equal(ctx.tensor(type("Other", (), members)()).numpy(), VALUES.T)
    assert ctx.tensor(array.array("h", [1, -2])).numpy().tolist() == [1, -2]


def test_saving_and_loading(ctx, tmp_path):
    arrays = {dtype: np.abs(VALUES * 2).astype(dtype) for dtype in ("f4", "f2", "i4", "u4", "?")}
    arrays |= {"scalar é": np.array(2, "f4"), "empty": np.zeros((0, 3), "f4")}
    path = tmp_path / "new" / "my.safetensors"
    wo.save(path, {name: ctx.tensor(values) for name, values in arrays.items()})
    for found in (load_file(path), wo.load(ctx, str(path))):
        assert found.keys() == arrays.keys()
        for name, values in arrays.items():
            np.testing.assert_array_equal(np.asarray(found[name]), values, strict=True)
    (tmp_path / "plain").touch()
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_loading_converts_types_or_names_the_tensor(ctx, tmp_path):
    save_file({"a": VALUES.astype(ml_dtypes.bfloat16), "b": np.int64([7])}, tmp_path / "f")
    found = wo.load(ctx, tmp_path / "f")
    np.testing.assert_array_equal(found["a"].numpy(), VALUES, strict=True)
    assert (found["b"].dtype, found["b"].item()) == ("int32", 7)
    save_file({"ids": np.int64([2**40])}, tmp_path / "f")
    with pytest.raises(wo.ArgumentError, match=r"'ids' in .* does not fit int32"):
        wo.load(ctx, tmp_path / "f")


def test_bad_files_and_dicts_lose_nothing(ctx, tmp_path):
    path, x = tmp_path / "f", ctx.tensor(VALUES)
    wo.save(path, {"x": x})
    whole = path.read_bytes()
    for tensors in [[x], {"x": VALUES}, {1: x}, {"__metadata__": x}, {"\ud800": x}]:
        with pytest.raises(wo.ArgumentError):
            wo.save(path, tensors)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (whole, [path])
    path.write_bytes(whole[:-1])
    for bad in (path, tmp_path, tmp_path / "absent"):
        with pytest.raises(wo.ArgumentError, match=re.escape(f"cannot read {bad}")):
            wo.load(ctx, bad)


def test_odd_paths_and_types(ctx, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tensors = {"x": ctx.tensor(1.5)}
    for name in ("~no such user", "n" * 250):
        wo.save(name, tensors)
        assert f"{wo.load(ctx, name)['x']:.2f}" == "1.50"
    for name, cause in [(".", "it is a folder"), ("a\0", "must be a path")]:
        with pytest.raises(wo.ArgumentError, match=cause):
            wo.save(name, tensors)
    header = json.dumps({"w": {"dtype": "F8_E4M3", "shape": [1], "data_offsets": [0, 1]}}).encode()
    (tmp_path / "small").write_bytes(len(header).to_bytes(8, "little") + header + b"8")
    with pytest.raises(wo.ArgumentError, match="'w' in small is F8_E4M3, a type that cannot be"):
        wo.load(ctx, "small")


def cells(tensor):
    return re.findall(r"<td.*?>(.*?)</td>", tensor._repr_html_())


def test_html_shows_the_corners_and_a_summary(ctx):
    values = np.arange(2 * 20 * 30.0).reshape(2, 20, 30)
    values[0, 0, 1] = np.nan
    tensor = ctx.tensor(values, requires_grad=True)
    for fact in [
        "(2, 20, 30)",
        "float32",
        "requires_grad",
        "min 0, max 1199",
        "1 NaN",
        "[0, :, :]",
    ]:
        assert fact in tensor._repr_html_()
    assert (cells(tensor)[:2], cells(tensor)[-1], len(cells(tensor))) == (["0", "nan"], "599", 121)
    shown = [cells(ctx.tensor(data)) for data in (2.5, [True, False], [], [[2**31 - 1]])]
    assert shown == [["2.5"], ["True", "False"], [], ["2147483647"]]


def test_html_reads_only_the_start_of_a_large_tensor(ctx, monkeypatch):
    monkeypatch.setattr(display, "_READ_ELEMENTS", 4)
    assert cells(ctx.tensor(VALUES, "float16")) == ["1", "-2.5", "3"]
    assert "the first 4 values" in ctx.zeros(5, "bool")._repr_html_()


def test_html_escapes_a_fault_and_leaves_it_to_be_raised(ctx, tmp_path):
    source = """@group(0) @binding(0) var<storage, read_write> x: array<f32>;
    @compute @workgroup_size(1) fn main() { x[0] = 1.0; wo_report_index(5, 2); }"""
    x = ctx.zeros(1)
    ctx.kernel(source)(x, threads=1)
    assert "&lt;template&gt;:main: index 5" in x._repr_html_()
    with pytest.raises(wo.ArgumentError, match="index 5"):
        x.numpy()


@pytest.mark.skipif(sys.platform == "win32", reason="the quoting is a POSIX shell's")
@pytest.mark.parametrize(
    ("origin", "installer", "expected"),
    [
        ({"dir_info": {"editable": True}}, "pip", ["--editable", "{folder}[models]"]),
        ({"archive_info": {}}, "uv", ["{folder}[models]"]),
        (
            {"vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "pip",
            ["webgpu-ops[models] @ git+{url}@abc"],
        ),
        ({"url": "file:///since/deleted.whl"}, "pip", ["safetensors", "tokenizers<1"]),
        (None, "pip", ["safetensors", "tokenizers<1"]),
    ],
)
def test_a_missing_extra_gives_its_command(tmp_path, monkeypatch, origin, installer, expected):
    folder = tmp_path / "my $clone"
    folder.mkdir()
    needs = ["numpy", "safetensors; extra == 'models'", "tokenizers<1; extra == 'models'"]
    (folder / "METADATA").write_text("".join(f"Requires-Dist: {each}\n" for each in needs))
    (folder / "INSTALLER").write_text(f"{installer}\n")
    if origin:
        (folder / "direct_url.json").write_text(json.dumps({"url": folder.as_uri()} | origin))
    monkeypatch.setattr(metadata, "distribution", lambda _: metadata.PathDistribution(folder))
    with pytest.raises(wo.Error, match="No module named 'absent'") as caught:
        extras.require("absent", "models")
    pip = {
        "pip": [sys.executable, "-m", "pip", "install"],
        "uv": ["uv", "pip", "install", "--python", sys.executable],
    }
    words = [each.format(folder=folder, url=folder.as_uri()) for each in expected]
    assert shlex.split(str(caught.value).split("run: ")[1]) == pip[installer] + words
