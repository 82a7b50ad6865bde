"""Build a chat page whose model runs in the visitor's browser. It needs npm.

python examples/chat_page.py site
python -m http.server --bind localhost --directory site
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from common import run
from generate import read_text_format, stop_tokens

import webgpu_ops as wo

PAGE = Path(__file__).with_name("chat")
# The one file that the page needs from each package in its package.json.
SCRIPTS = {"tokenizers": "dist/tokenizers.min.mjs", "jinja": "dist/index.js"}


def main(
    folder: Annotated[Path, typer.Argument(help="Where the site goes.")],
    model: Annotated[
        str, typer.Option(help="A hub name, a folder or a GGUF file.")
    ] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    dtype: Annotated[
        str | None, typer.Option(help="float32, float16, q8_0 or q4_0.", show_default="q8_0")
    ] = None,
    max_positions: Annotated[int | None, typer.Option(help="Tokens in a conversation.")] = None,
) -> None:
    """Write the page, the model and its tokenizer into FOLDER. A GGUF file keeps its types."""
    tokenizer, template, special_tokens = read_text_format(model)
    if template is None:
        sys.exit(f"error: {model} has no chat template")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        copy_packages(folder)
        dtype = dtype or (None if Path(model).expanduser().is_file() else "q8_0")
        language_model = wo.models.load(wo.Context(), model, dtype=dtype)
        language_model.export(folder / "model.js", max_positions=max_positions)
        settings = {
            "name": Path(model).name,
            "template": template,
            "specialTokens": special_tokens,
            "stop": stop_tokens(language_model, tokenizer, special_tokens),
        }
        (folder / "chat.json").write_text(json.dumps(settings), encoding="utf-8")
        (folder / "tokenizer.json").write_text(tokenizer.to_str(), encoding="utf-8")
        for name in "index.html", "chat.css", "chat.js", "conversation.js":
            shutil.copyfile(PAGE / name, folder / name)
    except OSError as error:
        sys.exit(f"error: cannot write the site into {folder}: {error}")
    size = (folder / "model.weights.bin").stat().st_size
    print(f"Wrote {folder}, with {size / 1e6:.1f} MB of weights. Serve it over HTTPS or localhost.")


def copy_packages(folder: Path) -> None:
    """The site holds its own copies, so a visitor's browser asks no other server."""
    if (npm := shutil.which("npm")) is None:
        sys.exit("error: npm, which fetches the page's tokenizer, is not installed")
    with TemporaryDirectory() as temporary:
        shutil.copy(PAGE / "package.json", temporary)
        command = [npm, "install", "--ignore-scripts", "--no-audit", "--no-fund"]
        if subprocess.run(command, cwd=temporary, stdout=subprocess.DEVNULL).returncode:
            sys.exit("error: npm could not fetch the page's tokenizer")
        for name, script in SCRIPTS.items():
            package = Path(temporary, "node_modules", "@huggingface", name)
            shutil.copyfile(package / script, folder / f"{name}.js")
            shutil.copyfile(package / "LICENSE", folder / f"{name}.LICENSE")


if __name__ == "__main__":
    run(main)
