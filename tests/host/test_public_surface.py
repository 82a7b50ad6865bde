from pathlib import Path

from public_surface import surface

PINNED = set(
    (Path(__file__).parents[1] / "data/public_surface.txt").read_text("utf-8").splitlines()
)


def test_nothing_released_has_changed():
    """A line may change only in a way that keeps every earlier call working."""
    assert PINNED - set(surface()) == set()


def test_nothing_became_public_by_accident():
    """To add to it, save what tests/support/public_surface.py prints as public_surface.txt."""
    assert set(surface()) - PINNED == set()
