"""Turn the race's results into Markdown tables and a chart, and put both in the manual."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from matplotlib import rc_context
from matplotlib.figure import Figure
from racing import results
from racing.lanes import CONTESTANTS

from webgpu_ops.files import replacing

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")
BEGIN, END = "<!-- race -->", "<!-- /race -->"
PEERS = [name for name in CONTESTANTS if name != results.OURS]
COLOURS = dict(zip(PEERS, ("#0072b2", "#e69f00", "#a0a0a0", "#009e73", "#cc79a7"), strict=True))


def draw(axes: Any, adapter: str, rows: list[dict[str, Any]]) -> None:
    peers = [name for name in PEERS if any(results.lead(row, name) for row in rows)]
    height, style = 0.8 / max(len(peers), 1), {"va": "center", "fontsize": 7}
    for index, name in enumerate(peers):
        places = [(y - 0.4 + (index + 0.5) * height, row) for y, row in enumerate(rows)]
        bars = [(y, ratio, row) for y, row in places if (ratio := results.lead(row, name))]
        widths = [ratio - 1 for _, ratio, _ in bars]
        axes.barh([y for y, *_ in bars], widths, height, 1, color=COLOURS[name], label=name)
        for y, ratio, row in bars:
            target = row["target"] if name == "tinygrad" else None
            if target:
                axes.plot(target, y, "k|", ms=12, mew=1.5, label="target against tinygrad")
            text = f" {ratio:.3g}× " if ratio < 1000 else f" {ratio:,.0f}× "
            place = max(ratio, target or 0) if ratio >= 1 else ratio
            axes.text(place, y, text, ha="left" if ratio >= 1 else "right", **style)
    axes.axvline(1, color="black", linewidth=0.6)
    axes.set(xscale="log", yticks=range(len(rows)), yticklabels=[row["title"] for row in rows])
    axes.margins(x=0.12)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.tick_params(labelbottom=True)
    axes.minorticks_off()
    axes.set_xlabel("The peer's time over ours: to the right, webgpu-ops is faster")
    axes.set_title(adapter, fontsize=9, loc="right")
    axes.spines[["top", "right"]].set_visible(False)


def save_chart(adapters: dict[str, Any], path: Path) -> None:
    panels = {name: results.in_order(section["cases"]) for name, section in adapters.items()}
    heights = [1 + 0.42 * len(rows) for rows in panels.values()]
    with rc_context({"font.size": 9, "svg.hashsalt": "race", "svg.fonttype": "none"}):
        figure = Figure((9, sum(heights) + 0.3), layout="constrained")
        grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
        legend: dict[str, Any] = {}
        for (axes,), (adapter, rows) in zip(grid, panels.items(), strict=True):
            draw(axes, adapter, rows)
            handles, labels = axes.get_legend_handles_labels()
            legend |= dict(zip(labels, handles, strict=True))
        figure.legend(legend.values(), legend, loc="outside lower center", ncols=6, frameon=False)
        with replacing(path) as temporary:
            figure.savefig(temporary, format=path.suffix[1:], dpi=110, metadata={"Date": None})


def main(
    source: Annotated[Path, typer.Argument(help="What race.py saved.")] = results.DEFAULT_PATH,
    page: Annotated[Path, typer.Option(help=f"Rewritten from {BEGIN} to {END}.")] = PAGE,
    chart: Annotated[Path, typer.Option(help="An .svg or .png.")] = CHART,
) -> None:
    adapters = results.read(source)
    save_chart(adapters, chart)
    parts = [f"On {name}:\n\n{results.markdown(section)}" for name, section in adapters.items()]
    text = "\n\n".join([f"![Each peer's time over ours]({chart.name})", *parts])
    print(text)
    before = page.read_text(encoding="utf-8") if page.exists() else ""
    after, found = re.subn(f"(?s){BEGIN}.*?{END}", lambda _: f"{BEGIN}\n{text}\n{END}", before)
    if found:
        with replacing(page) as temporary:
            temporary.write_text(after, encoding="utf-8")
    print(f"\nWrote {chart}" + (f" and {page}" if found else f"; {page} has no {BEGIN} to fill"))


if __name__ == "__main__":
    typer.run(main)
