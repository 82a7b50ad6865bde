"""The processes of a training job: those that torchrun started, or else this one alone."""

import json
import os
import sys
import zlib
from typing import Any

import webgpu_ops as wo


class Workers:
    def __init__(self) -> None:
        self.rank = int(os.environ.get("RANK", 0))
        self.count = int(os.environ.get("WORLD_SIZE", 1))
        self.leads = self.rank == 0
        if self.count > 1:
            import torch.distributed

            torch.distributed.init_process_group("gloo")

    def context(self) -> wo.Context:
        ctx = wo.Context(wo.distributed.local_adapter())
        if self.count > 1:
            # One write, so that the workers' lines do not mix.
            sys.stderr.write(f"Rank {self.rank} is process {os.getpid()}, on {ctx.adapter}\n")
        return ctx

    def gather(self, value: float) -> list[float]:
        """Each worker's value."""
        if self.count == 1:
            return [value]
        import torch

        values = torch.zeros(self.count, dtype=torch.float64)
        values[self.rank] = value
        try:
            torch.distributed.all_reduce(values)
        except RuntimeError as error:
            sys.exit(f"error: rank {self.rank} lost touch with another worker: {error}")
        return list(values.tolist())

    def agree(self, facts: dict[str, Any]) -> None:
        """Workers that began from different data or steps would train on without a word."""
        for name, value in facts.items():
            if len(set(self.gather(zlib.crc32(json.dumps(value).encode())))) > 1:
                sys.exit(f"error: the workers differ in {name}; rank {self.rank} has {value}")

    def leave(self) -> None:
        if self.count > 1:
            import torch.distributed

            torch.distributed.destroy_process_group()
