"""wo.pytorch.wrap, against the same functions written in torch."""

import copy
import gc
import sys

import numpy as np
import pytest

import webgpu_ops as wo
from webgpu_ops.testing import assert_close

torch = pytest.importorskip("torch")

PRODUCT = """
@group(0) @binding(0) var<storage, read> a: array<f32>;
@group(0) @binding(1) var<storage, read> b: array<f32>;
@group(0) @binding(2) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&y) { y[id.x] = a[id.x] * b[id.x]; }
}"""


@pytest.fixture(scope="module")
def product(ctx):
    """A kernel with no gradient."""
    kernel = ctx.kernel(PRODUCT)

    def product(a, b):
        y = ctx.empty(a.shape)
        kernel(a, b, y, threads=y.size)
        return y

    return product


@pytest.fixture(scope="module")
def gate(product):
    return wo.differentiable(
        lambda a, b: (product(a, b), lambda dy: (product(dy, b), product(dy, a)))
    )


@pytest.fixture
def x():
    return torch.tensor([1.0, 2.0, 3.0], requires_grad=True)


def test_a_kernel_trains_inside_a_torch_model(ctx, gate):
    def train(layers, multiply):
        losses = []
        for _ in range(15):
            # The halves are strided views.
            loss = (layers[1](multiply(*layers[0](data).chunk(2, -1))) - target).square().mean()
            layers.zero_grad()
            loss.backward()
            for parameter in layers.parameters():
                parameter.data -= 0.1 * parameter.grad
            losses.append(loss.item())
        return losses

    torch.manual_seed(0)
    data, layers = torch.randn(16, 4), torch.nn.ModuleList(map(torch.nn.Linear, (4, 5), (10, 1)))
    target = data[:, :1] * data[:, 1:2]
    ours = train(copy.deepcopy(layers), wo.pytorch.wrap(ctx, gate))
    assert_close(ours, train(layers, torch.mul))
    assert ours[-1] < ours[0] / 2


def test_nested_arguments_and_several_outputs(ctx, gate, x):
    def mix(parts, log, *, named):
        log.append(named["ids"].dtype)
        return gate(*parts), named["ids"], gate(named["unused"], parts[0]), parts[1]

    log, unused = [], torch.ones(3, requires_grad=True)
    named = {"ids": torch.tensor([7]), "unused": unused}
    square, ids, _, same = wo.pytorch.wrap(ctx, mix)([x, x], log, named=named)
    assert (log, ids.tolist(), ids.requires_grad) == (["int32"], [7], False)
    (square.sum() + same.mul_(10).sum()).backward()
    assert (x.grad.tolist(), unused.grad) == ([12, 14, 16], None)


def test_an_output_with_no_gradient_does_not_claim_one(ctx, product, gate, x):
    outputs = wo.pytorch.wrap(ctx, lambda x: (gate(x, x), product(x, x)))(x)
    assert [y.requires_grad for y in outputs] == [True, False]


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 2)])
def test_other_types_and_shapes(ctx, gate, dtype, shape):
    x = torch.full(shape, 3, dtype=getattr(torch, dtype), requires_grad=True)
    y = wo.pytorch.wrap(ctx, gate)(x, x)
    y.sum().backward()
    assert (y.dtype, x.grad.dtype) == (torch.float32, x.dtype)
    assert_close([y.detach(), x.grad.float()], [np.full(shape, 9), np.full(shape, 6)])


def test_parameters_that_the_function_holds_get_their_grad(ctx, gate, x):
    weight = ctx.tensor([1.0, 1.0, 1.0], requires_grad=True)
    layer = wo.pytorch.wrap(ctx, lambda x: gate(x, weight))
    layer(x.detach()).sum().backward()
    assert_close(weight.grad, [1, 2, 3])
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert not layer(x).requires_grad


def test_device_memory_lasts_only_until_backward(ctx, gate, x):
    gc.collect()
    before = ctx.memory.used
    y = wo.pytorch.wrap(ctx, gate)(x, x)
    assert ctx.memory.used > before
    y.sum().backward()
    assert ctx.memory.used == before
    with torch.no_grad():
        y = wo.pytorch.wrap(ctx, gate)(x, x)
    assert ctx.memory.used == before


def test_a_gradient_is_never_silently_left_out(ctx, product, gate, x):
    y = wo.pytorch.wrap(ctx, lambda a, b: gate(a, product(b, b)))(x, b=x)
    assert y.tolist() == [1, 8, 27]
    with pytest.raises(wo.ArgumentError, match="no gradient to argument 'b'"):
        (y + x).sum().backward()
    loss = wo.pytorch.wrap(ctx, gate)(x, x).sum()
    with pytest.raises(wo.ArgumentError, match="first-order"):
        torch.autograd.grad(loss, x, create_graph=True)
    loss.backward(retain_graph=True)
    with pytest.raises(wo.ArgumentError, match="retain_graph"):
        loss.backward()


def test_bad_arguments(ctx, x, monkeypatch):
    for call, cause in [
        (lambda: wo.pytorch.wrap(wo.ops.gelu, ctx), "ctx must be a Context"),
        (lambda: wo.pytorch.wrap(ctx, "gelu"), "must be callable"),
        (lambda: wo.pytorch.wrap(ctx, lambda _: x)(x), "not torch.Tensor"),
        (lambda: wo.pytorch.wrap(ctx, wo.ops.neg)(torch.tensor(2**40)), "argument 0 holds"),
    ]:
        with pytest.raises(wo.ArgumentError, match=cause):
            call()
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(wo.Error, match=r"'torch' extra, run: .*pip install"):
        wo.pytorch.wrap(ctx, wo.ops.gelu)


def test_wrapping_pytorchs_own_code_is_explained(ctx):
    for function in (torch.nn.Embedding(4, 2), torch.relu):
        with pytest.raises(wo.ArgumentError, match=r"gives a wo\.Tensor to PyTorch"):
            wo.pytorch.wrap(ctx, function)(torch.tensor([1]))
