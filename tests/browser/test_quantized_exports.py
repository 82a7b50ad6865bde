"""Quantised weights in an exported page, whose shaders other compilers read."""

import numpy as np
from checking import assert_close
from quantized_weights import TYPES, random_weight

from webgpu_ops import ops


def test_every_type_gives_its_values_in_a_page(ctx, tab, tmp_path):
    weights = {name: random_weight(ctx, name, (9, 256)) for name in TYPES[1:]}
    x = np.random.default_rng(0).standard_normal((6, 256), "float32")
    row, rows, ids = ctx.tensor(x[:1]), ctx.tensor(x), ctx.tensor([8, 0])
    with ctx.record() as recording:
        outputs = {name: ops.linear(row, weight) for name, (weight, _) in weights.items()}
        outputs["rows"] = ops.linear(rows, weights["q4_k"][0])
        outputs["picked"] = ops.embedding(weights["q6_k"][0], ids)
    recording.export(tmp_path / "a.html", inputs={"row": row}, outputs=outputs)
    expected = {name: x[0] @ values.T for name, (_, values) in weights.items()}
    expected |= {"rows": x @ weights["q4_k"][1].T, "picked": weights["q6_k"][1][[8, 0]]}

    tab.goto((tmp_path / "a.html").as_uri())
    for name, values in expected.items():
        found = tab.evaluate(f"webgpuOpsResult.then((r) => [...r.outputs.{name}])")
        assert_close(np.float32(found), values.ravel())
