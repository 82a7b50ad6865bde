"""GGUF files: against the models that were written, and transformers' own reading of them."""

import struct

import numpy as np
import pytest
from checking import assert_close
from gguf_files import write_gguf
from quantized_weights import random_blocks
from small_models import LLAMA_CONFIG, decoded_logits
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

import webgpu_ops as wo
from webgpu_ops.backends import null
from webgpu_ops.models.gguf_file import GGUFCheckpoint
from webgpu_ops.models.loading import architecture_of

CONFIG = LLAMA_CONFIG | {"max_position_embeddings": 64, "rms_norm_eps": 1e-5, "rope_theta": 300.0}
CONFIG |= {"num_hidden_layers": 1}
TOKENS = np.random.default_rng(0).integers(1, 61, (1, 12))
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
GEMMA = {"sliding_window": 5, "query_pre_attn_scalar": 8}
FAMILIES = {
    "llama": {"rope_scaling": LLAMA3 | {"original_max_position_embeddings": 64}},
    "qwen2": {},
    "qwen3": {"tie_word_embeddings": True},
    "gemma": {},
    "gemma2": GEMMA | {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0},
    "gemma3_text": GEMMA | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
}


def random_arrays(config):
    random, shapes = np.random.default_rng(0), architecture_of(config).shapes()
    return {
        name if name.startswith("lm_head") else f"model.{name}": random.normal(0, 0.3, shape)
        for name, shape in shapes.items()
    }


def small_file(folder, kind="F32", **options):
    return write_gguf(folder / "small.GGUF", CONFIG, random_arrays(CONFIG), kind, **options)


@pytest.fixture
def nowhere():
    with wo.Context(null.ADAPTER) as context:
        yield context


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_the_model_that_was_written(ctx, tmp_path, family):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    settings = CONFIG | FAMILIES[family] | {"model_type": family}
    settings["num_hidden_layers"] = 6 if family == "gemma3_text" else 2
    config = transformers.AutoConfig.for_model(**settings)
    torch.manual_seed(0)
    peer = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    arrays = {name: x.data.normal_(std=0.3).numpy() for name, x in peer.named_parameters()}
    if family == "llama":
        unscaled = 300.0 ** -(np.arange(4) / 4)
        arrays["rope_freqs.weight"] = unscaled / peer.model.rotary_emb.inv_freq.numpy()
    model = wo.models.load(ctx, write_gguf(tmp_path / "m.gguf", config.to_dict(), arrays))
    assert_close(model(TOKENS), peer(torch.tensor(TOKENS)).logits.detach().numpy(), 1e-4)


def test_mixed_types_stay_as_they_are_and_agree_with_transformers(ctx, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    pytest.importorskip("accelerate")
    config = CONFIG | {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64}
    arrays = random_arrays(config)
    matrices = [name for name, array in arrays.items() if array.ndim == 2]
    kinds = dict(zip(matrices, ["q6_k", "q4_k", "q5_0", "q8_0", "q4_0"] * 2, strict=False))
    for seed, (name, kind) in enumerate(kinds.items()):
        arrays[name] = random_blocks(kind, arrays[name].shape, seed)
    path = write_gguf(tmp_path / "mixed.gguf", config, arrays)

    before = ctx.memory.used
    model = wo.models.load(ctx, path)
    assert ctx.memory.used - before < 1.03 * path.stat().st_size
    assert {name: model.parameters()[name].dtype for name in kinds} == kinds
    peer = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, gguf_file=path.name, dtype=torch.float32
    )
    logits = peer(torch.tensor(TOKENS)).logits
    assert_close(decoded_logits(model, TOKENS, 2), logits[:, -2:].detach().numpy(), 1e-4)
    targets = torch.tensor(TOKENS[0, ::-1].copy())
    torch.nn.functional.cross_entropy(logits[0], targets).backward()
    model.loss(TOKENS, TOKENS[:, ::-1]).backward()
    first = "model.layers.0.input_layernorm.weight"
    assert_close(model.parameters()[first].grad, peer.get_parameter(first).grad.numpy(), 1e-4)


@pytest.mark.parametrize("kind", ["Q5_1", "BF16"])
def test_other_types_widen_with_a_note(ctx, tmp_path, kind):
    path, name = small_file(tmp_path, kind), "model.layers.0.self_attn.k_proj.weight"
    with pytest.warns(UserWarning, match=f"{kind} weights are stored as float16"):
        weight = wo.models.load(ctx, path).parameters()[name]
    assert weight.dtype == "float16"
    np.testing.assert_allclose(weight.numpy(), random_arrays(CONFIG)[name], 0, 0.04, False)


@pytest.mark.quick
def test_cut_and_foreign_files_are_refused_by_name(nowhere, tmp_path):
    whole = small_file(tmp_path, "Q8_0").read_bytes()
    endless = struct.pack("<4sIQQQ1sIIQ", b"GGUF", 3, 0, 1, 1, b"k", 9, 0, 2**62)
    cuts = [*range(8, 1400, 61), len(whole) // 2, len(whole) - 40]
    for content, cause in [
        *((whole[:size], "cut short") for size in cuts),
        (endless, "cut short"),
        (b"", "not a GGUF file"),
        (b"version https://git-lfs", "not a GGUF file; it starts with b'version '"),
        (b"GGUF\0\0\0\3" + whole[8:], "big-endian"),
        (b"GGUF\x09\0\0\0" + whole[8:], "too new"),
    ]:
        (path := tmp_path / "bad.gguf").write_bytes(content)
        with pytest.raises(wo.ArgumentError, match=rf"bad\.gguf.*{cause}"):
            wo.models.load(nowhere, path)
    with pytest.raises(wo.ArgumentError, match=r"absent\.gguf"):
        wo.models.load(nowhere, str(tmp_path / "absent.gguf"))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"llama.block_count": None}, "lacks llama.block_count"),
        ({"llama.block_count": 2}, "lacks 9 of its tensors"),
        ({"llama.attention.head_count": 0}, "head_count must be at least 1"),
        ({"llama.attention.key_length": 6, "llama.rope.dimension_count": 6}, "not whole heads"),
        ({"llama.rope.dimension_count": 4}, "partial_rotary_factor"),
        ({"llama.rope.scaling.type": "yarn"}, "yarn"),
        ({"llama.expert_count": 8}, "experts"),
        ({"split.count": 2}, "one part of several"),
        ({"tokenizer.ggml.tokens": 3}, "tokens must be a list"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(nowhere, tmp_path, fields, cause):
    with pytest.raises(wo.ArgumentError, match=rf"small\.GGUF.*{cause}"):
        wo.models.load(nowhere, small_file(tmp_path, fields=fields))


def test_another_architecture_is_refused_by_name(nowhere, tmp_path):
    path = write_gguf(tmp_path / "m.gguf", CONFIG | {"model_type": "phi3"}, {})
    with pytest.raises(wo.ArgumentError, match=r"m\.gguf.*architecture.*not 'phi3'"):
        wo.models.load(nowhere, path)


def test_a_byte_level_tokenizer_and_its_template(tmp_path):
    text = "<|im_start|>It's 2048 naïve  kernels,\r\n\n 日本<|im_end|>"
    peer = Tokenizer(models.BPE())
    peer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    special = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]
    trainer = trainers.BpeTrainer(vocab_size=70, special_tokens=special, show_progress=False)
    peer.train_from_iterator([text], trainer)
    own = {"pre": "smollm", "bos_token_id": 0, "eos_token_id": 1, "add_bos_token": True}
    fields = {f"tokenizer.ggml.{key}": value for key, value in own.items()}
    fields["tokenizer.chat_template"] = template = "{{ messages[0].content }}<|im_end|>"

    file = GGUFCheckpoint(small_file(tmp_path, tokenizer=peer, fields=fields))
    ids = file.tokenizer().encode(text).ids
    assert ids == [0, *peer.encode(text).ids]
    assert file.tokenizer().decode(ids, skip_special_tokens=False) == f"<s>{text}"
    assert (file.stop_tokens, file.chat_template) == ([1, 3], template)
    assert file.special_tokens == {"bos_token": "<s>", "eos_token": "</s>"}

    fields["tokenizer.ggml.pre"] = "novel"
    (tmp_path / "other").mkdir()
    with pytest.raises(wo.ArgumentError, match=r"small\.GGUF.*tokenizer.ggml.pre.*'novel'"):
        GGUFCheckpoint(small_file(tmp_path / "other", tokenizer=peer, fields=fields)).tokenizer()


def test_a_sentence_piece_tokenizer_merges_by_score(tmp_path):
    scores = {"<unk>": 0, "<s>": 0, "<0xC3>": 0, "<0xA9>": 0, "▁": -9, "a": -9, "b": -9, "c": -9}
    scores |= {"ab": -3, "bc": -2, "▁a": -4}
    own = {"model": "llama", "tokens": list(scores), "scores": list(map(float, scores.values()))}
    own |= {"token_type": [2, 3, 6, 6, *[1] * 7], "bos_token_id": 1, "unknown_token_id": 0}
    fields = {f"tokenizer.ggml.{key}": value for key, value in own.items()}
    tokenizer = GGUFCheckpoint(small_file(tmp_path, fields=fields)).tokenizer()
    ids = tokenizer.encode("abc abé").ids
    assert [own["tokens"][id] for id in ids] == ["<s>", "▁a", "bc", "▁", "ab", "<0xC3>", "<0xA9>"]
    assert tokenizer.decode(ids) == "abc abé"
