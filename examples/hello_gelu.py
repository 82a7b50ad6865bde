"""A first kernel: write GELU in WGSL, run it, and compare it with NumPy.

python examples/hello_gelu.py
"""

import numpy as np

import webgpu_ops as wo

GELU = """
@group(0) @binding(0) var<storage, read> x: array<{{ precision }}>;
@group(0) @binding(1) var<storage, read_write> y: array<{{ precision }}>;

@compute @workgroup_size({{ workgroupSize }})
fn main(@builtin(global_invocation_id) id: vec3u) {
    // The grid is rounded up to whole workgroups, so the last invocations may have no element.
    if id.x >= arrayLength(&y) { return; }
    let value = x[id.x];
    let inner = 0.7978845608 * (value + 0.044715 * value * value * value);
    // Some drivers give NaN for tanh of a large number. At 15 it is 1 already.
    y[id.x] = 0.5 * value * (1.0 + tanh(clamp(inner, -15.0, 15.0)));
}"""

values = np.linspace(-50, 50, 10_001)

with wo.Context() as ctx:
    gelu = ctx.kernel(GELU)
    x, y = ctx.tensor(values), ctx.empty(values.shape)
    gelu(x=x, y=y, threads=y.size)  # This queues the work,
    result = y.numpy()  # and this waits for it.

expected = 0.5 * values * (1 + np.tanh(np.sqrt(2 / np.pi) * (values + 0.044715 * values**3)))
np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5)
for index in range(4800, 5201, 100):
    print(f"gelu({values[index]:4.1f}) = {result[index]:7.4f}")
print(f"All {result.size:,} values match NumPy.")
