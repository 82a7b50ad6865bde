"""Scans, sorts, random numbers, convolutions and assignments export, and take new inputs."""

import numpy as np
from checking import assert_close
from modules import importing

import webgpu_ops as wo
from webgpu_ops import ops


def test_a_module_follows_pythons_replays(ctx, tab, tmp_path):
    numbers, generator = np.random.default_rng(0), ctx.random(7)
    x, weight = ctx.zeros((1, 2, 20, 30)), ctx.tensor(numbers.normal(size=(3, 2, 3, 3)))
    ids, field = ctx.tensor([4, 0, 4]), ctx.zeros((6, 30))

    @wo.compile
    def diffuse(u):
        u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])

    with ctx.record() as recording:
        field[ids] = x[0, 0, :3]
        diffuse(field)
        outputs = {
            "field": field,
            "sums": x.reshape(-1).cumsum(),
            "order": x.reshape(-1).argsort(),
            "largest": ops.top_k(x, 3)[0],
            "counts": ops.bincount(ids, 6),
            "pooled": ops.max_pool2d(ops.conv2d(x, weight, padding=1), 2),
            "drawn": generator.integers(0, 1000, (5,)),
            "dropped": ops.dropout(x, 0.5, generator),
        }
    inputs = {"x": x, "ids": ids}
    recording.export(tmp_path / "a.js", inputs=inputs, outputs=outputs)

    with importing(tab, tmp_path) as imported:
        app, drawn = imported("a.js").load(), []
        for rows in ([1, 5, 1], [5, 2, 3]):
            x.write(numbers.normal(size=x.shape))
            ids.write(rows)
            recording.replay()
            found = app.run(**{name: y.numpy().ravel().tolist() for name, y in inputs.items()})
            for name, y in outputs.items():
                assert_close(np.array(found[name], y.dtype), y.numpy().ravel())
            drawn.append(found["drawn"])
        assert drawn[0] != drawn[1]
        assert "index 6 is out of range for size 6" in app(
            "return refusal(() => program.run({ ids: [0, 6, 1] }))"
        )
        app("await program.reset()")
        assert app.run()["drawn"] == drawn[0]
