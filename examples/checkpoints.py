"""Save a training run so that it can resume, wherever it is cut off.

A checkpoint is a folder step-N, which gets that name only once all its files are written.
"""

import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import webgpu_ops as wo

FORMAT = 1


class Checkpoints:
    """With no folder it keeps nothing. `settings` is what a run must repeat in order to resume."""

    def __init__(self, folder: Path | None, settings: dict[str, Any]) -> None:
        self._folder, self._settings = folder, {"format": FORMAT, **settings}
        found = {
            int(path.name.removeprefix("step-")): path
            for path in (folder.glob("step-*") if folder else ())
            if re.fullmatch(r"step-\d+", path.name)
        }
        self.step = max(found, default=0)
        self.latest = found.get(self.step)
        if self.latest:
            self._check(self.latest / "run.json")

    def restore(self, optimizer: wo.optim.AdamW) -> None:
        if self.latest:
            optimizer.load(self.latest / "optimizer.npz")
            sys.stderr.write(f"Resuming from {self.latest}\n")

    def save(self, step: int, model: wo.models.LanguageModel, optimizer: wo.optim.AdamW) -> None:
        if self._folder is None:
            return
        unfinished, earlier = self._folder / "unfinished-step", self.latest
        try:
            shutil.rmtree(unfinished, ignore_errors=True)
            model.save(unfinished)
            optimizer.save(unfinished / "optimizer.npz")
            (unfinished / "run.json").write_text(json.dumps(self._settings), encoding="utf-8")
            self.step, self.latest = step, unfinished.rename(self._folder / f"step-{step}")
            if earlier:
                shutil.rmtree(earlier)
        except OSError as error:
            sys.exit(f"error: cannot save a checkpoint in {self._folder}: {error}")

    def _check(self, path: Path) -> None:
        try:
            stored = dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            sys.exit(f"error: cannot read {path}: {error}")
        for name, value in self._settings.items():
            if stored.get(name) != value:
                sys.exit(
                    f"error: {path.parent} has {name} {stored.get(name)}, but this run has "
                    f"{value}; repeat its options, or give another folder"
                )
