"""Each setting of transformers' config classes is read, refused, or known to change nothing."""

import copy
import dataclasses
import inspect
import json
import re

import numpy as np
import pytest
from checking import assert_close
from small_models import GPT2_CONFIG, LLAMA_CONFIG, write_gpt2, write_model

import webgpu_ops as wo
from webgpu_ops.models import families, gpt2, loading
from webgpu_ops.models.loading import architecture_of

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

LISTS = {kind: (each.defaults, families.FIXED) for kind, each in families.FAMILIES.items()}
LISTS["gpt2"] = gpt2.DEFAULTS | gpt2.ALIASES, gpt2.FIXED
HARMLESS = {
    "labels": "transformers_version architectures dtype",
    "outputs": "output_hidden_states return_dict use_cache",
    "first weights": "initializer_range",
    "the tokenizer's, or stop_tokens": "bos_token_id eos_token_id",
    "off outside training mode": "attention_dropout resid_pdrop embd_pdrop attn_pdrop",
    "the same sums in another order": (
        "chunk_size_feed_forward pretraining_tp reorder_and_upcast_attn _attn_implementation"
    ),
    "heads other than the language model's": (
        "id2label label2id problem_type summary_type summary_use_proj summary_activation "
        "summary_proj_to_labels summary_first_dropout"
    ),
    "a method": "get_text_config",
}
# Where a family looks at a setting only for a head other than the language model's.
UNUSED = {"gpt2": {"pad_token_id"}}


def settings_of(config):
    """Its class's fields, and what its causal model and the masks look up besides."""
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    own = {type(each) for each in model.modules() if "transformers." in type(each).__module__}
    code = "".join(map(inspect.getsource, [*own, transformers.masking_utils]))
    looked_up = re.findall(r'\bconfig(?:\.|, ")([a-z_]+)', code)
    return {field.name for field in dataclasses.fields(config)} | {
        *looked_up,
        *config.attribute_map,
    }


@pytest.mark.parametrize("kind", LISTS)
def test_every_setting_is_accounted_for(kind):
    read, fixed = LISTS[kind]
    known = {*read, *fixed, *loading.FIXED, *" ".join(HARMLESS.values()).split()}
    known |= UNUSED.get(kind, set())
    config = transformers.AutoConfig.for_model(kind, num_hidden_layers=1, head_dim=8)
    assert settings_of(config) - known == set()


@pytest.mark.parametrize("kind", LISTS)
def test_defaults_and_fixed_values_are_those_of_transformers(kind):
    config_class, (read, fixed) = transformers.CONFIG_MAPPING[kind], LISTS[kind]
    for field in dataclasses.fields(config_class):
        # Gemma's is 16. Ours is the number of query heads, which is also 16 by default.
        if field.name in fixed | read and (kind, field.name) != ("gemma", "num_key_value_heads"):
            assert ((fixed | read)[field.name] or None) == (field.default or None), field.name
    assert kind != "gpt2" or config_class.attribute_map == gpt2.ALIASES


@pytest.mark.parametrize("kind", LISTS)
def test_what_is_fixed_is_refused_by_name(kind):
    read, fixed = LISTS[kind]
    for key, value in (fixed | loading.FIXED).items():
        if key not in read:
            with pytest.raises(wo.ArgumentError, match=key):
                architecture_of({"model_type": kind, key: 3 if value is None else not value})


LLAMA3 = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 512}
LINEAR = {"rope_type": "linear", "factor": 4.0}
MIXED = ["sliding_attention", "full_attention"] * 2


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        *((kind, {}) for kind in families.FAMILIES),
        ("llama", {"rope_theta": 5e5, "rope_scaling": LLAMA3}),
        ("llama", {"rope_scaling": LLAMA3, "original_max_position_embeddings": 1024}),
        ("llama", {"rope_theta": 77.0, "rope_scaling": {"type": "linear", "factor": 2.0}}),
        ("llama", {"rope_parameters": {"rope_theta": 99.0}, "rope_scaling": LINEAR}),
        ("llama", {"rope_parameters": {"rope_theta": 99.0}, "rope_theta": 5.0}),
        ("mistral", {"sliding_window": None}),
        ("mistral", {"num_hidden_layers": 4, "layer_types": MIXED, "head_dim": 128}),
        ("qwen2", {"sliding_window": 9, "max_window_layers": 0}),
        ("qwen3", {"use_sliding_window": True, "max_window_layers": 3}),
        ("gemma2", {"num_hidden_layers": 4, "layer_types": MIXED[::-1]}),
        ("gemma3_text", {"rope_theta": 3e5, "rope_local_base_freq": 50.0, "rope_scaling": LINEAR}),
        ("gemma3_text", {"rope_parameters": {"sliding_attention": LINEAR | {"rope_theta": 9.0}}}),
    ],
)
def test_windows_and_frequencies_however_they_are_written(tmp_path, kind, given):
    config = {"model_type": kind, "num_hidden_layers": 7} | copy.deepcopy(given)
    if kind == "ministral":
        config["head_dim"] = 128
    (tmp_path / "config.json").write_text(json.dumps(config))
    ours, theirs = architecture_of(config), transformers.AutoConfig.from_pretrained(tmp_path)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(theirs).model
    rotary = type(model.rotary_emb)(theirs)
    for layer, scoring in enumerate(ours._scorings):
        attention = model.layers[layer].self_attn
        window = getattr(attention, "sliding_window", getattr(theirs, "sliding_window", None))
        assert (scoring.window, scoring.scale) == (window, attention.scaling)
        name = f"{theirs.layer_types[layer]}_inv_freq" if kind == "gemma3_text" else "inv_freq"
        found = ours._frequencies[ours._sliding[layer]]
        np.testing.assert_allclose(found, getattr(rotary, name), rtol=1e-5, equal_nan=False)


@pytest.mark.parametrize(
    ("given", "pattern"),
    [
        ({"layer_types": MIXED[:2]}, "layer_types must be one of"),
        ({"model_type": "gemma2", "layer_types": MIXED}, "layer_types must be a list of 2"),
        ({"model_type": "gemma2", "sliding_window": None}, "sliding_window is null"),
        ({"model_type": "gemma2", "hidden_activation": "relu"}, "hidden_activation = 'relu'"),
        ({"head_dim": 10**12}, "head_dim must be from 1 to"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "low_freq_factor must be a finite number"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ({"webgpu_ops": {"rope_divisors": [1, 2, 0, 1]}}, "rope_divisors must be above 0"),
    ],
)
def test_refusals(given, pattern):
    with pytest.raises(wo.ArgumentError, match=pattern):
        architecture_of(LLAMA_CONFIG | given)


def test_gpt2_reads_the_other_names_of_its_settings(ctx, tmp_path):
    write_gpt2(tmp_path)
    expected = wo.models.load(ctx, tmp_path)([[1, 2, 3]])
    aliased = {alias: GPT2_CONFIG[own] for alias, own in gpt2.ALIASES.items()}
    config = {"model_type": "gpt2", "vocab_size": 29, "n_head": 2} | aliased
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_close(wo.models.load(ctx, tmp_path)([[1, 2, 3]]), expected)


@pytest.mark.parametrize(("padding", "row"), [(3, 3), (-1, 60), (None, None)])
def test_lookups_give_the_padding_row_no_gradient(ctx, tmp_path, padding, row):
    write_model(tmp_path, LLAMA_CONFIG | {"pad_token_id": padding})
    model = wo.models.load(ctx, tmp_path)
    model.loss([[3, 60, 5]], [[1, 2, 3]]).backward()
    touched = model.parameters()["embed_tokens.weight"].grad.numpy().any(-1)
    assert set(np.flatnonzero(touched)) == {3, 60, 5} - {row}
