"""The site that examples/chat_page.py builds, for a model whose tokens are bytes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from browsers import served
from small_models import LLAMA_CONFIG, write_letter_gpt2, write_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import webgpu_ops as wo

EXAMPLE = Path(__file__).parents[2] / "examples" / "chat_page.py"
POSITIONS = 64
TEMPLATE = "{% for each in messages %}{{ each.role[0] ~ each.content ~ eos_token }}{% endfor %}a"
QUESTION = "<b>é🙂</b><end>"
# Does something, waits for the page to be idle, and gives its status and its messages.
ACT = """async ({ question, click = [] }) => {
  const find = (selector) => document.querySelector(selector);
  if (question) find("textarea").value = question;
  for (const button of click) find(button).click();
  while (find("#send").disabled && !find(".failed")) await new Promise((go) => setTimeout(go, 20));
  const messages = [...document.querySelectorAll("#log *")].map((each) => each.textContent);
  return [find("[role=status]").textContent, messages];
}"""


def build(checkpoint, *arguments):
    command = [sys.executable, EXAMPLE, checkpoint / "site", "--model", checkpoint, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600)


@pytest.fixture(scope="module")
def chat(context_for, tmp_path_factory):
    """The site's folder, and Python's answer to QUESTION as it is after each token."""
    if not shutil.which("npm") and not os.environ.get("CI"):
        pytest.skip("needs npm")
    folder = tmp_path_factory.mktemp("chat")
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: id for id, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    prompt = [*tokenizer.encode(f"u{QUESTION}").ids, 256, *tokenizer.encode("a").ids]
    tokenizer.add_special_tokens(["<end>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"chat_template": TEMPLATE, "eos_token": "<end>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    write_model(folder, LLAMA_CONFIG | {"vocab_size": 257, "num_hidden_layers": 1})

    model = wo.models.load(context_for("default"), folder, dtype="q8_0")
    greedy = model.generate([prompt], 9)[0].tolist()
    end = max(greedy, key=greedy.index)
    new = greedy[: greedy.index(end)]
    assert len(new) > 3 and 256 not in new
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": end}))
    built = build(folder, "--max-positions", str(POSITIONS))
    assert built.returncode == 0, built.stderr
    texts = [tokenizer.decode(new[: last + 1]).rstrip("\ufffd") for last in range(len(new))]
    return folder / "site", texts


@pytest.mark.parametrize("browser", ["firefox"], indirect=True)
def test_a_conversation(tab, chat):
    site, texts = chat

    def ask(question, *then):
        return tab.evaluate(ACT, {"question": question, "click": ["#send", *then]})

    with served(site) as address:
        tab.goto(address)
        assert tab.evaluate(ACT, {}) == ["Ready", []]
    status, messages = ask(QUESTION)
    assert messages == [QUESTION, texts[-1]]
    assert status.startswith(f"{len(texts) + 1} tokens")

    # This would fit in a new chat.
    status, messages = ask("x" * 40)
    assert f"the model holds {POSITIONS}" in status
    assert messages == [QUESTION, texts[-1]]
    assert tab.evaluate("document.querySelector('textarea').value") == "x" * 40

    assert tab.evaluate(ACT, {"click": ["#clear"]}) == ["Ready", []]
    status, messages = ask(QUESTION, "#stop")
    assert messages == [QUESTION, texts[0]]
    assert status.startswith("1 token,")


def test_a_model_without_a_chat_template_is_refused(tmp_path):
    write_letter_gpt2(tmp_path)
    assert "has no chat template" in build(tmp_path).stderr
    assert not (tmp_path / "site").exists()
