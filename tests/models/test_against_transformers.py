"""Logits, loss, every gradient and greedy text, against Hugging Face's own models."""

import copy

import numpy as np
import pytest
from checking import assert_close
from small_models import decoded_logits

import webgpu_ops as wo

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

DECODER = {"vocab_size": 61, "hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2}
DECODER |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 10}
WINDOW = {"sliding_window": 5, "head_dim": 8}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 64, "rope_theta": 300.0}
SMALL = {
    "gemma": DECODER,
    "llama": DECODER | {"rope_parameters": LLAMA3, "pad_token_id": 7, "attention_bias": True},
    "gpt2": {"vocab_size": 61, "n_embd": 24, "n_layer": 2, "n_head": 3, "n_positions": 32},
    "mistral": DECODER | WINDOW,
    "qwen2": DECODER | WINDOW | {"use_sliding_window": True, "max_window_layers": 1},
    "qwen3": DECODER | {"head_dim": 8, "tie_word_embeddings": True},
    "gemma2": DECODER | WINDOW | {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0},
    "gemma3_text": DECODER | WINDOW | {"sliding_window_pattern": 2, "query_pre_attn_scalar": 3},
}
SMALL["gemma3_text"]["rope_scaling"] = {"rope_type": "linear", "factor": 8.0}


def random_peer(config, make=transformers.AutoModelForCausalLM):
    torch.manual_seed(0)
    peer = make.from_config(config)
    for parameter in peer.parameters():
        parameter.data.normal_(std=0.3)
    return peer


def small_peer(kind):
    return random_peer(transformers.AutoConfig.for_model(kind, **copy.deepcopy(SMALL[kind])))


def compare(ctx, source, tokens, tolerance):
    model = wo.models.load(ctx, source)
    # The other implementations leave out Gemma 2's cap on scores.
    peer = transformers.AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.float64, attn_implementation="eager"
    )
    inputs, targets = tokens[:, :-1], tokens[:, 1:]
    logits = peer(torch.tensor(inputs)).logits
    peer_loss = torch.nn.functional.cross_entropy(
        logits.flatten(0, 1), torch.tensor(targets).flatten()
    )
    peer_loss.backward()
    loss = model.loss(inputs, targets)
    loss.backward()

    assert_close(model(inputs), logits.detach().numpy(), tolerance)
    assert_close(loss, peer_loss.item(), tolerance)
    expected = dict(peer.named_parameters())
    assert set(model.parameters()) == set(expected)
    for name, parameter in model.parameters().items():
        assert_close(parameter.grad, expected[name].grad.numpy(), tolerance)
    assert_close(decoded_logits(model, inputs, 3), logits[:, -3:].detach().numpy(), tolerance)
    text = np.concatenate([inputs, model.generate(inputs, 4)], axis=1)
    assert (peer(torch.tensor(text)).logits[:, -5:-1].argmax(-1).numpy() == text[:, -4:]).all()
    return model, peer


@pytest.mark.parametrize("kind", SMALL)
def test_small_random_models_in_bfloat16_shards(ctx, tmp_path, kind):
    original = small_peer(kind)
    original.to(torch.bfloat16).save_pretrained(tmp_path, max_shard_size="8KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    tokens = np.random.default_rng(0).integers(1, 61, (2, 20))
    tokens[:, 3:5] = 0, 7  # padding tokens
    model, peer = compare(ctx, tmp_path, tokens, 1e-4)

    model.save(tmp_path / "ours")
    reopened = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "ours").state_dict()
    assert all(torch.equal(reopened[name], x.float()) for name, x in peer.state_dict().items())


@pytest.mark.parametrize(
    ("profile", "kind"),
    [
        ("swiftshader", "gpt2"),
        ("swiftshader", "llama"),
        ("gpu-variants", "gpt2"),
        ("gpu-variants", "gemma3_text"),
    ],
)
def test_on_other_devices(context_for, tmp_path, profile, kind):
    small_peer(kind).save_pretrained(tmp_path)
    tokens = np.random.default_rng(0).integers(0, 61, (2, 20))
    compare(context_for(profile), tmp_path, tokens, 1e-4)


def test_the_text_model_of_a_gemma_3_that_sees(ctx, tmp_path):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 1, "image_size": 8, "patch_size": 4}
    config = transformers.Gemma3Config(
        text_config=copy.deepcopy(SMALL["gemma3_text"]), vision_config=vision, mm_tokens_per_image=4
    )
    peer = random_peer(config, transformers.AutoModelForImageTextToText).eval()
    peer.save_pretrained(tmp_path)
    tokens = np.random.default_rng(0).integers(0, 61, (2, 19))
    expected = peer(torch.tensor(tokens)).logits.detach().numpy()
    assert_close(wo.models.load(ctx, tmp_path)(tokens), expected, 1e-4)


@pytest.mark.model
def test_smollm2():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    text = "A kernel that gives the wrong answer quickly is of no use to anybody, so we check it."
    tokens = np.array([transformers.AutoTokenizer.from_pretrained(name).encode(text)])
    with wo.Context() as ctx:
        compare(ctx, name, tokens, 2e-3)
