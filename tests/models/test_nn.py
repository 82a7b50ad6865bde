"""Layers."""

import numpy as np
import pytest
from checking import assert_close, check_function

import webgpu_ops as wo
from webgpu_ops.reference.elementwise import silu
from webgpu_ops.reference.record import Call, floats


def test_swiglu_gives_all_seven_gradients(each_device):
    def ours(x, *weights):
        layer = wo.nn.SwiGLU(each_device, 6)
        for index, part in enumerate((layer.gate, layer.up, layer.down)):
            part.weight, part.bias = weights[2 * index : 2 * index + 2]
        return layer(x)

    def twin(x, gate, gate_bias, up, up_bias, down, down_bias):
        return (silu(x @ gate.T + gate_bias) * (x @ up.T + up_bias)) @ down.T + down_bias

    shapes = {name: x.shape for name, x in wo.nn.SwiGLU(each_device, 6).parameters().items()}
    assert list(shapes) == [f"{a}.{b}" for a in ("gate", "up", "down") for b in ("weight", "bias")]
    assert shapes["gate.weight"] == (24, 6)
    call = Call(floats(2, 3, 6), *(floats(*shape) for shape in shapes.values()))
    check_function(each_device, ours, twin, call)


def test_the_slope_of_silu_at_two(ctx):
    gate = ctx.tensor(2.0, requires_grad=True)
    wo.ops.swiglu(gate, ctx.tensor(1.0)).backward()
    assert gate.grad.item() == pytest.approx(1.0908, abs=1e-4)


def test_a_module_finds_nested_parameters_once_and_they_all_learn(ctx):
    class Model(wo.nn.Module):
        def __init__(self):
            self.table = wo.nn.Embedding(ctx, 5, 4, seed=0)
            self.blocks = [wo.nn.LayerNorm(ctx, 4), wo.nn.RMSNorm(ctx, 4)]
            self.heads = {"out": wo.nn.Linear(ctx, 4, 5, bias=False, seed=0)}
            self.heads["out"].weight = self.table.weight
            self.constant = ctx.zeros(1)

    model, ids = Model(), ctx.tensor([0, 3])
    parameters = model.parameters()
    assert list(parameters) == [
        "table.weight",
        "blocks.0.weight",
        "blocks.0.bias",
        "blocks.1.weight",
    ]
    logits = model.heads["out"](model.blocks[1](model.blocks[0](model.table(ids))))
    wo.ops.cross_entropy(logits, ids).backward()
    assert all(np.abs(parameter.grad.numpy()).max() > 0 for parameter in parameters.values())


def test_seeds_repeat_and_bad_sizes_are_named(ctx):
    first, again, other = (wo.nn.Linear(ctx, 3, 2, seed=seed).weight.numpy() for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).all()
    with pytest.raises(wo.ArgumentError, match="SwiGLU: d_ff must be at least 1"):
        wo.nn.SwiGLU(ctx, 4, 0)
    with pytest.raises(wo.ArgumentError, match="Linear: ctx must be a Context"):
        wo.nn.Linear(3, 2, 1)


@pytest.mark.parametrize("hidden", [32, 80])
@pytest.mark.parametrize("reverse", [False, True])
def test_lstm_against_pytorch(ctx, hidden, reverse):
    torch = pytest.importorskip("torch")
    layer, peer = wo.nn.LSTM(ctx, 5, hidden, reverse=reverse, seed=0), torch.nn.LSTM(5, hidden)
    # Ours are candidate, input, forget, output; PyTorch's are input, forget, candidate, output.
    order = np.arange(4 * hidden).reshape(4, hidden)[[1, 2, 0, 3]].ravel()
    pairs = [
        (layer.input_weight, peer.weight_ih_l0, lambda x: x.numpy()[order]),
        (layer.weight, peer.weight_hh_l0, lambda x: x.numpy().T[order]),
        (layer.bias, peer.bias_ih_l0, lambda x: x.numpy()[order]),
    ]
    peer.bias_hh_l0.data.zero_()
    for ours, theirs, convert in pairs:
        theirs.data = torch.tensor(convert(ours))

    random, step = np.random.default_rng(0), -1 if reverse else 1
    arrays = [random.standard_normal(s, "float32") for s in [(19, 5), (2, hidden), (2, hidden)]]
    x, h, c = inputs = [ctx.tensor(array, requires_grad=True) for array in arrays]
    tx, th, tc = peer_inputs = [torch.tensor(array, requires_grad=True) for array in arrays]
    output, _ = layer(x, [0, 7, 19], (h, c))
    expected = torch.cat(
        [
            peer(tx[rows[::step].copy()], (th[s : s + 1], tc[s : s + 1]))[0][
                np.arange(len(rows))[::step].copy()
            ]
            for s, rows in enumerate([np.arange(7), np.arange(7, 19)])
        ]
    )
    wo.ops.sum(output**2).backward()
    (expected**2).sum().backward()
    assert_close(output, expected.detach().numpy())
    for ours, theirs in zip(inputs, peer_inputs, strict=True):
        assert_close(ours.grad, theirs.grad.numpy())
    for ours, theirs, convert in pairs:
        assert_close(convert(ours.grad), theirs.grad.numpy())


def test_a_nested_model_keeps_its_own_names(ctx):
    outer = wo.nn.Module()
    outer.inner = wo.models.Gemma(ctx, "tiny", layers=1)
    assert list(outer.parameters()) == [f"inner.{name}" for name in outer.inner.parameters()]


class Small(wo.nn.Module):
    def __init__(self, ctx):
        self.layers = [
            wo.nn.Pad((1, 1, 1, 1), "reflect"),
            wo.nn.Conv2d(ctx, 2, 4, 3, groups=2, seed=0),
            wo.nn.MaxPool2d(2),
            wo.nn.BatchNorm2d(ctx, 4),
            wo.nn.AvgPool2d(2, 1),
        ]

    def forward(self, x, scale=1):
        for layer in self.layers:
            x = layer(x)
        return x * scale


def test_convolution_layers_train_and_evaluate_as_in_pytorch(ctx):
    nn = (torch := pytest.importorskip("torch")).nn
    ours = Small(ctx)
    theirs = nn.Sequential(
        nn.ReflectionPad2d(1),
        nn.Conv2d(2, 4, 3, groups=2),
        nn.MaxPool2d(2),
        nn.BatchNorm2d(4),
        nn.AvgPool2d(2, 1),
    )

    def state():
        named = (ours.parameters() | ours.buffers()).items()
        return {name.removeprefix("layers."): torch.tensor(x.numpy()) for name, x in named}

    theirs.load_state_dict(state())
    compiled = wo.compile(ours)
    for step, training in enumerate([True, True, False, True]):
        x = np.random.default_rng(step).random((3, 2, 6, 6), "float32")
        ours.train(training)
        expected = 2 * theirs.train(training)(torch.tensor(x))
        assert_close(compiled(ctx.tensor(x), scale=2), expected.detach())
    for name, x in state().items():
        assert_close(x, theirs.state_dict()[name])


def test_dropout_draws_anew_in_each_compiled_call_until_eval(ctx):
    layer, x = wo.nn.Dropout(ctx, 0.25, seed=0), ctx.full(4000, 3)
    compiled = wo.compile(layer)
    first, second = compiled(x).numpy(), compiled(x).numpy()
    assert set(first) == set(second) == {0, 4}
    assert abs((first == second).mean() - (0.25**2 + 0.75**2)) < 0.03
    layer.eval()
    assert (compiled(x).numpy() == 3).all()


def test_a_forward_that_would_not_run_is_named(ctx):
    with pytest.raises(TypeError, match="define forward"):
        wo.nn.Module()(1)
    with pytest.warns(UserWarning, match=r"runs Linear\.__call__, not its forward"):
        type("Mine", (wo.nn.Linear,), {"forward": lambda self, x: x})
