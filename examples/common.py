"""What several examples share: running as a command, and reading text and tokenizers."""

import io
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

import webgpu_ops as wo
from webgpu_ops.extras import require


def run(main: Callable[..., None]) -> None:
    # Redirected output on Windows has a legacy encoding, and a model can write anything.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        typer.run(main)
    except wo.Error as error:
        sys.exit(f"error: {error}")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        sys.exit(f"error: cannot read {path} as UTF-8 text: {error}")


def load_tokenizer(name_or_folder: str) -> Any:
    tokenizers = require("tokenizers", "models")
    folder = Path(name_or_folder).expanduser()
    try:
        if folder.is_dir():
            return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        return tokenizers.Tokenizer.from_pretrained(name_or_folder)
    except Exception as error:  # tokenizers raises nothing more specific.
        sys.exit(f"error: cannot load the tokenizer.json of {name_or_folder}: {error}")
