"""Planted bugs are caught, and their correct twins pass, on each driver."""

import numpy as np
import pytest
from planted import ATTENTION_BACKWARD, PLANTED, N, X
from sanitizing import sanitizers

import webgpu_ops as wo

pytestmark = pytest.mark.filterwarnings("error")
each_sanitizer = sanitizers("default", "swiftshader", "chromium")


def run(ctx, case, *, fixed):
    expected = np.asarray(case.expected)
    dtype = "uint32" if expected.dtype == "uint32" else "float32"
    y = (ctx.empty if case.empty else ctx.zeros)(expected.shape, dtype)
    ctx.kernel(case.source(fixed=fixed))(x=ctx.tensor(X), y=y, threads=N)
    return y.numpy()


@pytest.mark.parametrize("name", PLANTED)
def test_planted_bug_and_its_twin(each_sanitizer, name):
    case = PLANTED[name]
    with pytest.raises(wo.SanitizerError, match=case.report):
        run(each_sanitizer, case, fixed=False)
    np.testing.assert_array_equal(run(each_sanitizer, case, fixed=True), case.expected)


def test_attention_backward_that_adds_into_key_gradients_from_every_query(each_sanitizer):
    ctx, random = each_sanitizer, np.random.default_rng(0)
    q, k, dscores = (random.standard_normal(shape) for shape in [(24, 4), (24, 4), (24, 24)])

    def gradients(by_query):
        dq, dk = ctx.zeros((24, 4)), ctx.zeros((24, 4))
        kernel = ctx.kernel(ATTENTION_BACKWARD, by_query=by_query)
        kernel(*map(ctx.tensor, (q, k, dscores)), dq, dk, threads=24)
        return dq.numpy(), dk.numpy()

    with pytest.raises(wo.SanitizerError, match=r"<template>:17: .*race on 'dk'"):
        gradients(by_query=True)
    dq, dk = gradients(by_query=False)
    np.testing.assert_allclose(dq, np.tril(dscores) @ k, atol=1e-5)
    np.testing.assert_allclose(dk, np.tril(dscores).T @ q, atol=1e-5)
