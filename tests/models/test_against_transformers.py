"""Logits, loss, every gradient and greedy text, against Hugging Face's own models."""

import numpy as np
import pytest
from checking import assert_close

import webgpu_ops as wo

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

DECODER = {"vocab_size": 61, "hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2}
DECODER |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 10}
SMALL = {
    "gemma": DECODER,
    "llama": DECODER | {"rope_parameters": {"rope_type": "default", "rope_theta": 300.0}},
    "gpt2": {"vocab_size": 61, "n_embd": 24, "n_layer": 2, "n_head": 3, "n_positions": 32},
}


def compare(ctx, source, tokens, tolerance):
    model = wo.models.load(ctx, source)
    peer = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float64).eval()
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
    text = np.concatenate([inputs, model.generate(inputs, 4)], axis=1)
    assert (peer(torch.tensor(text)).logits[:, -5:-1].argmax(-1).numpy() == text[:, -4:]).all()
    return model, peer


@pytest.mark.parametrize("kind", SMALL)
def test_small_random_models_in_bfloat16_shards(each_device, tmp_path, kind):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SMALL[kind])
    original = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in original.parameters():
        parameter.data.normal_(std=0.3)
    original.to(torch.bfloat16).save_pretrained(tmp_path, max_shard_size="8KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    tokens = np.random.default_rng(0).integers(1, 61, (2, 20))
    model, peer = compare(each_device, tmp_path, tokens, 1e-4)

    model.save(tmp_path / "ours")
    reopened = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "ours").state_dict()
    assert all(torch.equal(reopened[name], x.float()) for name, x in peer.state_dict().items())


@pytest.mark.model
def test_smollm2():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    text = "A kernel that gives the wrong answer quickly is of no use to anybody, so we check it."
    tokens = np.array([transformers.AutoTokenizer.from_pretrained(name).encode(text)])
    with wo.Context() as ctx:
        compare(ctx, name, tokens, 2e-3)
