"""examples/generate.py as a chat, on a model whose tokens are letters."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from small_models import write_letter_gpt2
from tokenizers import Tokenizer

import webgpu_ops as wo
from webgpu_ops.models.checkpoint import Checkpoint

EXAMPLE = Path(__file__).parents[2] / "examples" / "generate.py"
TEMPLATE = """{{ bos_token }}
{%- for message in messages %}
    {% if message.role == "system" %}{{ raise_exception("no system role") }}{% endif %}
{{ message.role[0] ~ message.content }}
{%- endfor %}
{{- "a" if add_generation_prompt }}"""


def chat(folder, *arguments, typed=""):
    command = [sys.executable, EXAMPLE, "--model", folder, *arguments]
    return subprocess.run(command, input=typed, capture_output=True, encoding="utf-8")


@pytest.fixture
def folder(tmp_path):
    write_letter_gpt2(tmp_path)
    settings = {"bos_token": {"content": "z"}, "chat_template": "unused"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE, "utf-8-sig", newline="\r\n")
    return tmp_path


def test_two_turns_follow_the_template_and_stop_at_the_end_token(ctx, folder):
    model, tokenizer = wo.models.load(ctx, folder), Tokenizer.from_file(f"{folder}/tokenizer.json")

    def answer(text, stop):
        new = model.generate([tokenizer.encode(text).ids], 4, stop=stop)[0].tolist()
        return [each for each in new if each not in stop]

    end = answer("zuthea", [])[-1]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": end}))
    first = tokenizer.decode(answer("zuthea", [end]))
    second = tokenizer.decode(answer(f"zuthea{first}udoga", [end]))
    done = chat(folder, "--tokens", "4", typed="\ufeffthe\r\n\r\ndog\r\n")
    assert re.split(r"\n\[.* tokens a second\]\n", done.stdout) == [first, second, ""], done.stderr


def test_a_template_that_refuses_is_quoted(folder):
    done = chat(folder, "the", "--system", "dog")
    assert done.returncode == 1
    assert "chat template failed: no system role" in done.stderr


def test_the_default_among_several_templates(folder):
    (folder / "chat_template.jinja").unlink()
    templates = [{"name": name, "template": name} for name in ("default", "tools")]
    settings = {"chat_template": templates, "eos_token": ".", "add_bos_token": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    assert Checkpoint(folder).chat_format() == ("default", {"eos_token": "."})
