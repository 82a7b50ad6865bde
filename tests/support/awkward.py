"""Awkward limits. The awkward values are those of `webgpu-ops verify`."""


def lower_limits(ctx, monkeypatch):
    """So that small inputs need their grids in parts and their tensors in windows."""
    monkeypatch.setitem(ctx._limits, "max-compute-workgroups-per-dimension", 1)
    monkeypatch.setitem(ctx._limits, "max-storage-buffer-binding-size", 4096)


def assert_same_bits(first, second):
    assert [x.tobytes() for x in first] == [x.tobytes() for x in second]
