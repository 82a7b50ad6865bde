"""What `check` reports."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ..backends import BROWSERS

FEATURES = ("shader-f16", "subgroups", "shader-int64")
COMPILERS = ("wgpu", *BROWSERS)
# The rules whose findings a user can accept.
RULES = ("limit", *FEATURES, "texture-format", "tanh", "pow", "nan-test", "fxc", *COMPILERS)


class Fault(NamedTuple):
    """A finding at a line of the rendered WGSL."""

    line: int | None
    rule: str
    message: str


class Finding(NamedTuple):
    """A finding at a line of a template."""

    file: str
    line: int | None
    rule: str
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line or 1}: {self.message} [{self.rule}]"


@dataclass
class Report:
    file: str
    findings: list[Finding] = field(default_factory=list)
    # By compiler: "accepted", "rejected" or "not asked".
    verdicts: dict[str, str] = field(default_factory=lambda: dict.fromkeys(COMPILERS, "not asked"))
    # What could not be checked, and why.
    notes: list[str] = field(default_factory=list)
