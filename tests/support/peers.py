"""Run an op's reference in PyTorch, where that is installed."""

import operator

import pytest

torch = pytest.importorskip("torch")
F = torch.nn.functional


def peer_of(reference):
    peer = reference.peer
    return operator.attrgetter(peer)(torch) if isinstance(peer, str) else peer
