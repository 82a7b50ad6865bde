import json

import pytest

import webgpu_ops as wo


@pytest.mark.parametrize("device", ["default", "swiftshader", "gpu-variants"])
def test_kernels_are_counted_eager_and_replayed(context_for, device, tmp_path):
    ctx = context_for(device)
    x = ctx.full(1000, 1)
    with ctx.record() as recording:
        y = wo.ops.exp(x)
    with ctx.profile() as profile:
        for _ in range(150):
            x + 1
        assert (x + 1).numpy()[0] == 2
        x.write([0] * 1000)
        recording.replay()
    wo.ops.exp(x)
    assert y.numpy()[0] == 1
    calls = {name.split()[0]: each.calls for name, each in profile.kernels.items()}
    assert calls == {"add": 151, "exp": 1}
    assert all(each.seconds > 0 for each in profile.kernels.values())
    assert ("Device time" in str(profile)) == ("timestamp-query" in ctx.features)
    assert str(profile).splitlines()[-1].split()[:2] == ["Total", "152"]

    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"][1:]
    assert [event["name"].split()[0] for event in events] == ["add"] * 151 + ["exp"]
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)


def test_misuse(ctx):
    with ctx.profile() as profile:
        with pytest.raises(wo.ArgumentError, match="already"), ctx.profile():
            pass
        with pytest.raises(wo.ArgumentError, match="after its block"):
            profile.save("trace.json")
    assert profile.kernels == {}
    assert "Total" in str(profile)
