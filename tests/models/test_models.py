"""Loading, saving and generating, on small random models."""

import json
from pathlib import Path

import numpy as np
import pytest
from checking import assert_close
from safetensors.numpy import save_file
from small_models import GPT2_CONFIG, write_gpt2

import webgpu_ops as wo
from webgpu_ops.reference.rows import log_softmax

TOKENS = np.random.default_rng(0).integers(0, 29, (2, 7))


@pytest.fixture(params=["gpt2", "gemma"])
def model(request, ctx, tmp_path):
    if request.param == "gemma":
        return wo.models.Gemma(ctx, "tiny")
    write_gpt2(tmp_path)
    return wo.models.load(ctx, tmp_path)


def test_the_cache_gives_what_rerunning_the_whole_sequence_gives(model):
    new = model.generate(TOKENS, 6)
    logits = model(np.concatenate([TOKENS, new], axis=1)).numpy()
    np.testing.assert_array_equal(new, logits[:, 6:-1].argmax(-1))
    assert model.generate(TOKENS, 0).shape == (2, 0)


def test_sampling(model):
    first, again, other = (model.generate(TOKENS, 8, temperature=50, seed=s) for s in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()
    assert (model.generate(TOKENS, 3, temperature=50, top_k=1) == model.generate(TOKENS, 3)).all()


def test_a_saved_model_loads_the_same(ctx, model, tmp_path):
    model.save(tmp_path / "new folder")
    loaded = wo.models.load(ctx, str(tmp_path / "new folder"))
    assert list(loaded.parameters()) == list(model.parameters())
    assert (loaded(TOKENS).numpy() == model(TOKENS).numpy()).all()


def test_a_checkpoint_of_format_1_opens(ctx):
    folder = Path(__file__).parents[1] / "data" / "gemma_format_1"
    expected = json.loads((folder / "logits.json").read_text())
    assert_close(wo.models.load(ctx, folder)([[1, 2, 0]]), expected)


def test_prompt_loss_is_summed_in_bits_after_the_context(ctx):
    model, prompts = wo.models.Gemma(ctx, "tiny"), [[3, 1, 4, 10, 4, 1, 3, 11], [5, 10, 5, 11]]
    expected = []
    for prompt, size in zip(prompts, (4, 2), strict=True):
        logits = model([prompt[:-1]]).numpy()[0]
        assert np.abs(logits).max() <= 30
        nats = [-log_softmax(logits[p])[prompt[p + 1]] for p in range(size - 1, len(prompt) - 1)]
        expected.append(sum(nats) / np.log(2))
        assert_close(model.prompt_loss(prompt, size), expected[-1])
        assert_close(model.prompt_loss(np.array([prompt]), size), expected[-1])
    assert_close(model.prompt_loss(prompts, [4, 2]), sum(expected))


def test_presets(ctx):
    shapes = {name: x.shape for name, x in wo.models.Gemma(ctx, "tiny").parameters().items()}
    assert len(shapes) == 2 + 3 * 9
    assert shapes["model.layers.2.self_attn.k_proj.weight"] == (16, 128)
    with pytest.raises(wo.ArgumentError, match=r"\('tiny', '2b'\), not '7b'"):
        wo.models.Gemma(ctx, "7b")


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda model: model([1, 2]), r"tokens must be integers of shape \(batch, time\)"),
        (lambda model: model([[1.0]]), "tokens must be integers"),
        (lambda model: model([[64]]), "tokens holds 64"),
        (lambda model: model([[0] * 33]), "33 positions"),
        (lambda model: model.loss([[1, 2]], [[1]]), "targets must have shape"),
        (lambda model: model.loss([[1]], [[-1]]), "targets holds -1"),
        (lambda model: model.generate([[1]], 33), "max_new_tokens=33 exceed"),
        (lambda model: model.prompt_loss([1, 2], 3), "context_size 3 exceeds"),
    ],
)
def test_bad_tokens(model, call, pattern):
    with pytest.raises(wo.ArgumentError, match=pattern):
        call(model)


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        ({"model_type": "mamba"}, "model_type must be one of .*, not 'mamba'"),
        ({"activation_function": "relu"}, "activation_function = 'relu'"),
        ({"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"model_type": "llama", "rope_scaling": {"type": "dynamic"}}, "type = 'dynamic'"),
        ({"model_type": "llama", "rope_parameters": {"rope_type": "yarn"}}, "rope_type = 'yarn'"),
        ({"model_type": "llama", "mlp_bias": True}, "mlp_bias"),
        ({"is_causal": False}, "is_causal"),
        ({"n_embd": "12"}, "n_embd must be an integer"),
        ({"n_layer": 1}, "no place for the tensor 'h.1."),
        ({"n_layer": 3}, "lacks 12 of its tensors, such as 'h.2."),
        ({"vocab_size": 30}, r"'wte.weight' is float32 of shape \(29, 12\)"),
        ({"webgpu_ops": {"format": 2}}, "newer webgpu-ops"),
    ],
)
def test_what_is_unsupported_or_mismatched_is_refused_by_name(ctx, tmp_path, change, pattern):
    write_gpt2(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(GPT2_CONFIG | change))
    with pytest.raises(wo.ArgumentError, match=pattern):
        wo.models.load(ctx, tmp_path)


def test_damaged_folders(ctx, tmp_path):
    with pytest.raises(wo.ArgumentError, match=r"config\.json"):
        wo.models.load(ctx, tmp_path)
    arrays, weights = write_gpt2(tmp_path), tmp_path / "model.safetensors"
    save_file(arrays | {"lm_head.weight": arrays["wte.weight"] + 1}, weights)
    with pytest.raises(wo.ArgumentError, match="differs from the embedding"):
        wo.models.load(ctx, tmp_path)
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(wo.ArgumentError, match=r"cannot read .*model\.safetensors"):
        wo.models.load(ctx, tmp_path)
    weights.unlink()
    with pytest.raises(wo.ArgumentError, match="has neither"):
        wo.models.load(ctx, tmp_path)


def test_a_config_saved_on_windows(ctx, tmp_path):
    write_gpt2(tmp_path)
    text = json.dumps(GPT2_CONFIG, indent=2).replace("\n", "\r\n")
    (tmp_path / "config.json").write_bytes(text.encode("utf-8-sig"))
    assert wo.models.load(ctx, tmp_path).max_positions == 20
