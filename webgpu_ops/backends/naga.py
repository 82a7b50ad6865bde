"""Read the reports of naga, the shader compiler of wgpu and of Firefox."""

import re

from ..wgsl.syntax.tokens import SourceError


def source_error(report: str) -> SourceError:
    """Naga's headline, labels and notes, without its drawing of the rewritten source."""
    report = report.split("Caused by:")[-1]
    place = re.search(r"┌─ \S*:(\d+):\d+", report)
    # The last mark is the most precise: earlier ones outline the enclosing function.
    marked = re.findall(r"^ *(\d+) │.*\n *│[ │]*\^", report, re.MULTILINE)
    line = int(marked[-1]) if marked else int(place[1]) if place else None
    parts: list[str] = []
    for text in map(str.strip, report.splitlines()):
        if label := re.match(r"│[ │╰─^]*\^ (.+)", text):
            text = label[1]
        elif re.match(r"\d* *[│┌·]|In wgpu", text):
            continue
        text = re.sub(
            r"^= |^\^+ |^Shader '.*?' parsing error: |^Shader validation error: ", "", text
        )
        noise = "naga::" in text or "allowed type" in text or "accepts the following" in text
        if text and not noise and not any(text in part for part in parts):
            parts.append(text)
    return SourceError("; ".join(parts), line)
