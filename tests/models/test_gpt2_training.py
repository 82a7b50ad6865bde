"""GPT-2 124M trains to the losses that llm.c publishes."""

import json
from pathlib import Path

import numpy as np
import pytest

import webgpu_ops as wo

pytestmark = pytest.mark.model


def test_ten_steps_on_one_batch():
    known = json.loads((Path(__file__).parents[1] / "data" / "gpt2_batch.json").read_text())
    x, y = (np.reshape(known["tokens"][shift:][:256], (4, 64)) for shift in (0, 1))
    with wo.Context() as ctx:
        model = wo.models.load(ctx, "openai-community/gpt2")
        parameters, losses = model.parameters(), []
        optimizer = wo.optim.AdamW(parameters, lr=1e-4)
        for step in range(10):
            loss = model.loss(x, y)
            losses.append(loss.item())
            if step == 9:
                break
            loss.backward()
            if step == 0:
                norms = {
                    name: np.linalg.norm(each.grad.numpy().astype("float64"))
                    for name, each in parameters.items()
                }
                assert norms == pytest.approx(known["gradient_norms"], rel=2e-3)
            optimizer.step()
            optimizer.zero_grad()
        print(f"losses {losses}, peak {ctx.memory.peak / 2**30:.2f} GiB")
        assert losses == pytest.approx(known["losses"], abs=2e-3)
        assert ctx.memory.peak < 4 << 30
