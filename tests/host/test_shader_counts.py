"""At a real model's sizes, new batch sizes and lengths bring few new shaders."""

import numpy as np
import pytest
from small_models import write_gpt2

import webgpu_ops as wo
from webgpu_ops.backends import null
from webgpu_ops.runtime.traits import Traits

LAVAPIPE = Traits(cpu=True, cuts_loops=True, subgroup_lanes=8, slow_loads=True)


@pytest.mark.parametrize("traits", [Traits(), LAVAPIPE], ids=["gpu", "lavapipe"])
def test_training_at_new_sizes(tmp_path, traits):
    # Kernels are chosen as usual, on a device that runs none of them.
    ctx = wo.Context(null.ADAPTER, limits="browser", features=null.ADAPTER.features)
    ctx._traits = traits
    write_gpt2(tmp_path, n_embd=768, n_head=12, n_layer=1, n_positions=256, vocab_size=4099)
    model = wo.models.load(ctx, tmp_path)

    def compiled_by(*size):
        before = ctx._pipeline.cache_info().misses
        for parameter in model.parameters().values():
            parameter.grad = None
        model.loss(*np.ones((2, *size), int)).backward()
        return ctx._pipeline.cache_info().misses - before

    first = compiled_by(4, 64)
    assert 20 <= first <= 50
    # Twice the rows fill a GPU with larger tiles, and an odd length has unaligned rows.
    assert all(compiled_by(*size) <= first // 4 for size in [(3, 64), (8, 64), (4, 77), (4, 128)])
    sizes = [(batch, time) for batch in (3, 5, 6, 7) for time in (64, 79, 96, 100, 128)]
    assert sum(compiled_by(*size) for size in sizes) <= 6
