"""The race checks values and saves its rows, and the report puts them into a page."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
PEERS = "tinygrad,onnxruntime,torch-cpu,torch-cuda,torch-mps"


def run(script, *arguments):
    command = [sys.executable, BENCHMARKS / script, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


def test_the_race_without_peers(tmp_path):
    out = tmp_path / "results.json"
    done = run("race.py", "--quick", "--only", "GELU,replayed", "--skip", PEERS, "--out", out)
    assert done.returncode == 0, done.stderr
    (section,) = json.loads(out.read_bytes())["adapters"].values()
    assert list(section["cases"]) == ["gelu", "replayed"]
    assert all(row["entries"]["webgpu-ops"]["seconds"] > 0 for row in section["cases"].values())


def test_the_report_of_results_of_format_1(tmp_path):
    pytest.importorskip("matplotlib")
    page, chart = tmp_path / "page.md", tmp_path / "chart.svg"
    page.write_text("Before\n<!-- race -->\nstale\n<!-- /race -->\nAfter\n")
    source = Path(__file__).parents[1] / "data" / "race_format_1.json"
    done = run("report.py", source, "--page", page, "--chart", chart)
    assert done.returncode == 0, done.stderr
    text = page.read_text(encoding="utf-8")
    assert text.startswith("Before") and text.endswith("After\n") and "stale" not in text
    assert "| GELU | 10.0 | 30.0 | 3.00× | 4×, missed |" in text
    assert "3×" in chart.read_text(encoding="utf-8")
