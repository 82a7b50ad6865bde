"""Language models as modules, generating in Chromium and Firefox."""

import numpy as np
import pytest
from browsers import new_tab, served
from gguf_files import write_gguf
from quantized_weights import random_blocks
from small_models import GPT2_CONFIG, LLAMA_CONFIG, write_model

import webgpu_ops as wo
from webgpu_ops.models import generation
from webgpu_ops.models.loading import architecture_of

POSITIONS = 80
LLAMA = LLAMA_CONFIG | {"vocab_size": 300, "eos_token_id": [7, 9], "max_position_embeddings": 4096}
SLIDING = {"sliding_window": 5, "query_pre_attn_scalar": 8}
# Between them they have every trait of a family, and every way to store weights.
MODELS = {
    "llama": (LLAMA, "q8_0"),
    "gpt2": (GPT2_CONFIG | {"n_positions": POSITIONS, "tie_word_embeddings": False}, "float32"),
    "qwen2": (LLAMA_CONFIG | {"model_type": "qwen2"}, "float16"),
    "gemma3": (
        LLAMA_CONFIG
        | SLIDING
        | {"model_type": "gemma3_text", "sliding_window_pattern": 2}
        | {"final_logit_softcapping": 2.0, "tie_word_embeddings": False},
        "q4_0",
    ),
}
PROMPT = np.random.default_rng(0).integers(29, size=POSITIONS).tolist()
START = """async (name) => {
  window.exported = await import(`./${name}.js`);
  window.model = await exported.load();
  window.generate = (ids, options) => Array.fromAsync(model.generate(ids, options));
}"""

# Chromium's software adapter takes some 20 s to compile a model, so it loads only one, once.
only_firefox = pytest.mark.parametrize("browser", ["firefox"], indirect=True)


def gguf_model(ctx, folder):
    config = LLAMA | {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}
    config |= {"head_dim": 64, "rms_norm_eps": 1e-5, "rope_theta": 300.0}
    arrays = {
        name if name.startswith("lm_head") else f"model.{name}": np.ones(shape)
        if len(shape) == 1
        else random_blocks("q6_k" if "lm_head" in name else "q4_k", shape, seed)
        for seed, (name, shape) in enumerate(architecture_of(config).shapes().items())
    }
    return wo.models.load(ctx, write_gguf(folder / "model.gguf", config, arrays))


@pytest.fixture(scope="module")
def site(context_for, tmp_path_factory):
    """Opens a model's module in a tab, and gives the Python model."""
    folder, models = tmp_path_factory.mktemp("site"), {}

    def opened(tab, name):
        if name not in models:
            ctx, checkpoint = context_for("default"), tmp_path_factory.mktemp(name)
            if name == "gguf":
                models[name] = gguf_model(ctx, checkpoint)
            else:
                write_model(checkpoint, MODELS[name][0])
                models[name] = wo.models.load(ctx, checkpoint, dtype=MODELS[name][1])
            # Past 256 positions, attention spreads over several workgroups.
            positions = 300 if name == "qwen2" else POSITIONS
            models[name].export(folder / f"{name}.js", max_positions=positions)
        tab.goto(address)
        tab.evaluate(START, name)
        return models[name]

    with served(folder) as address:
        yield opened


@pytest.fixture(scope="module")
def llama(browser, site):
    with new_tab(browser) as tab:
        yield tab, site(tab, "llama")


def generated(tab, ids, **options):
    return tab.evaluate("([ids, options]) => generate(ids, options)", [ids, options])


def expected(model, ids, count, **options):
    return model.generate([ids], count, **options)[0].tolist()


@only_firefox
@pytest.mark.parametrize("name", ["gpt2", "qwen2", "gemma3", "gguf"])
def test_greedy_tokens_are_pythons(tab, site, name):
    model = site(tab, name)
    wanted = expected(model, PROMPT[:45], 12)
    assert len(set(wanted)) > 2
    assert generated(tab, PROMPT[:45], maxNewTokens=12) == wanted


def test_prompts_of_any_length_up_to_the_last_position(llama):
    tab, model = llama
    for first, length in enumerate([1, 4, 5, 33, 34, 37, 75, POSITIONS]):
        ids, count = [first, *PROMPT[1:length]], min(6, POSITIONS - length + 1)
        options = {} if length > 70 else {"maxNewTokens": count}
        assert generated(tab, ids, **options) == expected(model, ids, count), length
    assert generated(tab, [1], maxNewTokens=0) == []


def test_a_stop_token_is_the_last(llama):
    tab, model = llama
    stop = expected(model, PROMPT[:4], 6)[3:4]
    wanted = expected(model, PROMPT[:4], 6, stop=stop)
    assert len(wanted) <= 4
    assert generated(tab, PROMPT[:4], stop=stop) == wanted
    found = tab.evaluate("[model.stopTokens, model.vocabSize, model.maxPositions]")
    assert found == [[7, 9], 300, POSITIONS]


@pytest.mark.parametrize(
    ("top_k", "top_p"), [(None, None), (3, None), (70, None), (None, 0.6), (1, 0.9)]
)
def test_draws_are_pythons_from_the_same_state(llama, monkeypatch, top_k, top_p):
    tab, model = llama
    monkeypatch.setattr(generation, "initial_state", lambda *_: [5, 3, 0, 0])
    wanted = expected(model, PROMPT[:4], 10, temperature=4.0, top_k=top_k, top_p=top_p)
    options = {"maxNewTokens": 10, "temperature": 4.0, "topK": top_k, "topP": top_p}
    assert generated(tab, PROMPT[:4], seed=5 + (3 << 32), **options) == wanted


def test_a_seed_repeats_and_no_seed_does_not(llama):
    tab, _ = llama
    first, second, again, *unseeded = (
        generated(tab, [1, 2], maxNewTokens=8, temperature=9.0, seed=seed)
        for seed in (0, 1, 0, None, None)
    )
    assert first == again
    assert len({tuple(each) for each in (first, second, *unseeded)}) == 4


def test_leaving_a_loop_and_generating_side_by_side(llama):
    tab, model = llama
    script = """async ([a, b]) => {
      for await (const _ of model.generate(b)) break;
      await model.generate(a.slice(0, 9)).next();
      const options = { maxNewTokens: 6 };
      const drawing = { ...options, temperature: 3, topK: 9, seed: 2n ** 64n - 1n };
      const calls = [[Int32Array.from(a), options], [b.map(BigInt), options], [a, drawing]];
      return [await generate(a, drawing), ...await Promise.all(calls.map((x) => generate(...x)))];
    }"""
    a, b = PROMPT[:20], PROMPT[:8] + PROMPT[40:50]
    drawn, *together = tab.evaluate(script, [a, b])
    assert together == [expected(model, a, 6), expected(model, b, 6), drawn]


def test_a_next_turn_computes_only_what_is_new(llama):
    tab, model = llama
    script = """async (ids) => {
      const { prototype } = GPUComputePassEncoder;
      const original = prototype.dispatchWorkgroups;
      let count = 0;
      prototype.dispatchWorkgroups = function (...grid) { count++; original.apply(this, grid); };
      const tokens = await generate(ids, { maxNewTokens: 1 });
      prototype.dispatchWorkgroups = original;
      return [tokens, count];
    }"""
    _, one_token = tab.evaluate(script, [3])
    turn = PROMPT[:60] + generated(tab, PROMPT[:60], maxNewTokens=5)
    assert tab.evaluate(script, turn) == [expected(model, turn, 1), one_token]
    edited = [turn[0] + 1, *turn[1:]]
    tokens, dispatches = tab.evaluate(script, edited)
    assert tokens == expected(model, edited, 1)
    assert one_token < dispatches < 8 * one_token


def test_bad_arguments_reject_with_the_cause(llama):
    tab, model = llama
    causes = {
        "[]": "ids is empty",
        "": "ids must be a list of token ids, not undefined",
        "'hello'": 'ids must be a list of token ids, not "hello"',
        "[[1, 2]]": "ids[0], a token of the vocabulary, must be an integer",
        "[1, 300]": "from 0 to 299, not 300",
        "[1, -1]": "not -1",
        "[1.5]": "not 1.5",
        "Array(81).fill(1)": "81 tokens exceed the 80 positions",
        "[1, 2], { maxNewTokens: 80 }": "2 tokens and a maxNewTokens of 80 exceed the 80",
        "[1], { maxNewTokens: -1 }": "maxNewTokens must be an integer of at least 0",
        "[1], { max_new_tokens: 1 }": 'no option "max_new_tokens"',
        "[1], 5": "the options must be an object, not 5",
        "[1], { temperature: NaN }": "temperature must be",
        "[1], { temperature: '1' }": "temperature must be",
        "[1], { topK: 0 }": "topK must be",
        "[1], { topP: 0 }": "topP must be",
        "[1], { topP: 1.5 }": "topP must be",
        "[1], { stop: 7 }": "stop must be a list of token ids, not 7",
        "[1], { stop: [300] }": "stop[0]",
        "[1], { seed: -1 }": "seed must be",
        "[1], { seed: 2n ** 64n }": "seed must be",
    }
    for arguments, cause in causes.items():
        assert cause in tab.evaluate(f"generate({arguments}).catch((error) => error.message)")
    assert generated(tab, [1], maxNewTokens=3) == expected(model, [1], 3)


@only_firefox
def test_the_applications_device_with_default_limits_outlives_the_model(llama):
    tab, model = llama
    script = """async () => {
      const device = await (await navigator.gpu.requestAdapter()).requestDevice();
      const weights = await (await fetch("llama.weights.bin")).arrayBuffer();
      let progress, lost = false;
      device.lost.then(() => { lost = true; });
      const own = await exported.load({ device, weights, onProgress: (x) => { progress = x; } });
      const tokens = [];
      const cause = await (async () => {
        for await (const id of own.generate([1, 2])) if (tokens.push(id) === 3) own.destroy();
      })().catch((error) => error.message);
      await device.queue.onSubmittedWorkDone();
      return [tokens.slice(0, 3), cause, progress.loaded / weights.byteLength, lost];
    }"""
    tokens, cause, *rest = tab.evaluate(script)
    assert (tokens, rest) == (expected(model, [1, 2], 3), [1, False])
    assert "destroyed" in cause
