"""What `model.export` writes and refuses. tests/browser runs the modules."""

import numpy as np
import pytest
from small_models import LLAMA_CONFIG, write_model

import webgpu_ops as wo
from webgpu_ops.backends import null


@pytest.fixture
def folder(tmp_path):
    write_model(tmp_path, LLAMA_CONFIG | {"max_position_embeddings": 4096})
    return tmp_path


def test_the_cache_takes_no_room_and_the_model_stays_as_it_was(ctx, folder):
    model = wo.models.load(ctx, folder)
    before = {name: x.numpy() for name, x in model.parameters().items()}
    wanted = model.generate([[1, 2, 3]], 6)[0].tolist()
    stream = model.stream([[1, 2, 3]], 6)
    tokens = [next(stream)]
    model.export(folder / "short.mjs", max_positions=300)
    model.export(folder / "long.JS", max_positions=4096)
    assert np.concatenate([*tokens, *stream]).tolist() == wanted
    for name, x in model.parameters().items():
        np.testing.assert_array_equal(x.numpy(), before[name])
        assert x.requires_grad and x.grad is None

    short, long = ((folder / f"{name}.weights.bin").stat().st_size for name in ("short", "long"))
    assert short == long
    assert 0 < long - sum(x.nbytes for x in before.values()) < 16_000
    assert (folder / "short.d.mts").exists() and (folder / "long.d.ts").exists()


@pytest.mark.parametrize(
    ("name", "positions", "cause"),
    [
        ("a.html", None, "must end in .js or .mjs, not 'a.html'"),
        ("a.js", 0, "max_positions"),
        ("a.js", 2.5, "max_positions"),
        ("a.js", 4097, "max_positions is 4097, but the model has 4096"),
    ],
)
def test_bad_arguments_write_nothing(folder, name, positions, cause):
    with wo.Context(null.ADAPTER) as nowhere, pytest.raises(wo.ArgumentError, match=cause):
        wo.models.load(nowhere, folder).export(folder / name, max_positions=positions)
    assert not list(folder.glob("a.*"))


def test_a_cache_past_a_browsers_binding_is_refused(tmp_path):
    write_model(tmp_path, LLAMA_CONFIG | {"max_position_embeddings": 1 << 23})
    with wo.Context(null.ADAPTER) as nowhere, pytest.raises(wo.LimitError, match="at most 4194304"):
        wo.models.load(nowhere, tmp_path).export(tmp_path / "a.js", max_positions=(1 << 22) + 1)
