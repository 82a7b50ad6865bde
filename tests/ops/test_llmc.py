"""llm.c's functions: alone, and chained into a step of GPT-2."""

import numpy as np
import pytest
from checking import assert_close
from small_models import write_gpt2

import webgpu_ops as wo
from webgpu_ops import llmc
from webgpu_ops.reference.rows import softmax


class Step:
    """GPT-2 as llm.c computes it. Gradients start at `base`, to show that they are added to."""

    B, T, C, NH, V, Vp = 3, 17, 12, 3, 29, 32

    def __init__(self, ctx, arrays, place, base):
        self.ctx, self.place, self.tape = ctx, place, []
        arrays = {n: x.T if x.ndim == 2 and n.startswith("h.") else x for n, x in arrays.items()}
        arrays["wte.weight"] = np.pad(arrays["wte.weight"], [(0, self.Vp - self.V), (0, 0)])
        self.weights = {name: place(array) for name, array in arrays.items()}
        self.dweights = {name: place(np.full(x.shape, base)) for name, x in arrays.items()}
        self.gradients = {}

    def new(self, width, fill=np.nan):
        return self.place(np.full(self.B * self.T * width, fill, "float32"))

    def d(self, x):
        # Holding x keeps its id from being reused.
        return self.gradients.setdefault(id(x), (x, self.place(np.zeros(x.size))))[1]

    def of(self, table, name):
        return table[f"{name}.weight"], table.get(f"{name}.bias")

    def norm(self, name, x):
        out, mean, rstd, sizes = (
            self.new(self.C),
            self.new(1),
            self.new(1),
            (self.B, self.T, self.C),
        )
        weight, bias = self.of(self.weights, name)
        llmc.layernorm_forward(self.ctx, out, mean, rstd, x, weight, bias, *sizes)
        outputs = self.d(x), *self.of(self.dweights, name)
        self.tape.append(
            (llmc.layernorm_backward, *outputs, self.d(out), x, weight, mean, rstd, *sizes)
        )
        return out

    def dense(self, name, x, inputs, outputs):
        out, sizes = self.new(outputs), (self.B, self.T, inputs, outputs)
        weight, bias = self.of(self.weights, name)
        llmc.matmul_forward(self.ctx, out, x, weight, bias, *sizes)
        totals = self.d(x), *self.of(self.dweights, name)
        self.tape.append((llmc.matmul_backward, *totals, self.d(out), x, weight, *sizes))
        return out

    def attend(self, x):
        out, square = self.new(self.C), self.NH * self.T
        preatt, att, sizes = self.new(square), self.new(square), (self.B, self.T, self.C, self.NH)
        llmc.attention_forward(self.ctx, out, preatt, att, x, *sizes)
        totals = self.d(x), self.new(square, 0), self.new(square, 0)
        self.tape.append((llmc.attention_backward, *totals, self.d(out), x, att, *sizes))
        return out

    def gelu(self, x):
        out = self.new(4 * self.C)
        llmc.gelu_forward(self.ctx, out, x, x.size)
        self.tape.append((llmc.gelu_backward, self.d(x), x, self.d(out), x.size))
        return out

    def add(self, a, b):
        out = self.new(self.C)
        llmc.residual_forward(self.ctx, out, a, b, a.size)
        self.tape.append((llmc.residual_backward, self.d(a), self.d(b), self.d(out), a.size))
        return out

    def run(self, tokens, targets):
        ctx, B, T, C, V, Vp = self.ctx, self.B, self.T, self.C, self.V, self.Vp
        x, tables = self.new(C), ("wte.weight", "wpe.weight")
        llmc.encoder_forward(ctx, x, tokens, *(self.weights[name] for name in tables), B, T, C)
        totals = (self.dweights[name] for name in tables)
        self.tape.append((llmc.encoder_backward, *totals, self.d(x), tokens, B, T, C))
        for h in ("h.0", "h.1"):
            packed = self.dense(f"{h}.attn.c_attn", self.norm(f"{h}.ln_1", x), C, 3 * C)
            x = self.add(x, self.dense(f"{h}.attn.c_proj", self.attend(packed), C, C))
            inner = self.gelu(self.dense(f"{h}.mlp.c_fc", self.norm(f"{h}.ln_2", x), C, 4 * C))
            x = self.add(x, self.dense(f"{h}.mlp.c_proj", inner, 4 * C, C))
        logits, probs, losses = (
            self.dense("wte", self.norm("ln_f", x), C, Vp),
            self.new(Vp),
            self.new(1),
        )
        llmc.softmax_forward(ctx, probs, logits, B, T, V, Vp)
        llmc.crossentropy_forward(ctx, losses, probs, targets, B, T, Vp)
        dlosses = self.new(1, 1 / (B * T))
        llmc.crossentropy_softmax_backward(
            ctx, self.d(logits), dlosses, probs, targets, B, T, V, Vp
        )
        for function, *arguments in reversed(self.tape):
            function(ctx, *arguments)
        assert not np.asarray(probs).reshape(-1, Vp)[:, V:].any()
        return np.asarray(losses).mean()


@pytest.mark.parametrize("on_device", [True, False])
def test_the_chain_gives_the_autograd_models_gradients(each_profile, tmp_path, on_device):
    ctx, base = each_profile, 0.125
    place = ctx.tensor if on_device else np.array
    step = Step(ctx, write_gpt2(tmp_path), place, base)
    tokens, targets = np.random.default_rng(0).integers(0, step.V, (2, step.B, step.T))
    model = wo.models.load(ctx, tmp_path)
    loss = model.loss(tokens, targets)
    loss.backward()
    assert_close(step.run(place(tokens), place(targets)), loss.item())
    for name, parameter in model.parameters().items():
        total = np.asarray(step.dweights[name])
        total = total.T if name.startswith("h.") else total[: len(parameter)]
        np.testing.assert_allclose(
            total - base, parameter.grad.numpy(), 1e-4, 1e-6, equal_nan=False
        )


def test_attention_reads_its_updated_buffers_and_only_their_lower_triangles(each_profile):
    B, T, NH, D = 2, 37, 2, 5
    random, seen = np.random.default_rng(0), np.tri(T, dtype=bool)
    inp, dinp = random.standard_normal((2, B, T, 3, NH, D))
    dout, out = random.standard_normal((2, B, T, NH, D))
    preatt, att, dpreatt, datt = np.where(seen, random.standard_normal((4, B, NH, T, T)), np.nan)
    (q, k, v), upstream = inp.transpose(2, 0, 3, 1, 4), dout.swapaxes(1, 2)

    llmc.attention_forward(each_profile, out, preatt, att, inp, B, T, NH * D, NH)
    scores = q @ k.mT / D**0.5
    weights = softmax(np.where(seen, scores, -np.inf))
    assert_close(preatt, np.where(seen, scores, 0))
    assert_close(att, weights)
    assert_close(out, (weights @ v).swapaxes(1, 2))

    new_datt = datt + upstream @ v.mT
    new_dpreatt = dpreatt + weights * (new_datt - np.nansum(weights * new_datt, -1, keepdims=True))
    slopes = np.nan_to_num(new_dpreatt) / D**0.5
    added = np.stack([slopes @ k, slopes.mT @ q, weights.mT @ upstream]).transpose(1, 3, 0, 2, 4)
    new_dinp, att = dinp + added, np.where(seen, att, np.nan)
    llmc.attention_backward(each_profile, dinp, dpreatt, datt, dout, inp, att, B, T, NH * D, NH)
    assert_close(datt, new_datt)
    assert_close(dpreatt, new_dpreatt)
    assert_close(dinp, new_dinp)


@pytest.mark.parametrize("on_device", [True, False])
def test_buffers_that_are_the_same(ctx, on_device):
    x = (ctx.tensor if on_device else np.array)([1.0, 2.0])
    llmc.residual_forward(ctx, x, x, x, 2)
    llmc.residual_backward(ctx, x, x, x, 2)
    assert np.asarray(x).tolist() == [6, 12]


def test_a_strided_array_is_updated_in_place(ctx):
    whole = np.zeros((2, 3), "float32")
    llmc.residual_forward(ctx, whole[:, 1], np.ones(2), ctx.full(2, 2), 2)
    assert whole.tolist() == [[0, 3, 0]] * 2


ONES = np.ones(6)


@pytest.mark.parametrize(
    ("name", "rest", "pattern"),
    [
        ("gelu_forward", (ONES[:5], 6), r"inp must be \(6,\)"),
        ("gelu_forward", ([1.0] * 6, 6), "inp must be a Tensor or a NumPy array"),
        ("gelu_forward", (np.arange(6), 6), "inp must hold floats"),
        ("gelu_forward", (ONES, -6), "N must be at least 0"),
        ("matmul_forward", (ONES, ONES.reshape(3, 2), None, 1, 2, 3, 2), r"out must be \(2, 2\)"),
        ("matmul_forward", (np.ones(9), ONES.reshape(3, 2), None, 1, 3, 3, 2), "weight must be"),
        ("encoder_forward", (np.int64([0, 1, 3]), ONES, ONES, 1, 3, 2), "index 3 is out of range"),
        ("encoder_forward", (np.int64([0, 1, 2]), ONES, ONES[:4], 1, 3, 2), "wpe has 2 positions"),
        ("encoder_forward", (np.int64([0, 1, 2]), ONES.reshape(2, 3), ONES, 1, 3, 2), "wte must"),
        ("softmax_forward", (ONES, 1, 2, 4, 3), "more than Vp"),
        (
            "crossentropy_softmax_backward",
            (ONES[:2], ONES, np.int64([0, 2]), 1, 2, 2, 3),
            "index 2",
        ),
        ("attention_forward", (ONES, ONES, ONES, 1, 1, 6, 4), "multiple of NH"),
    ],
)
def test_a_bad_call_is_named_and_changes_no_array(ctx, name, rest, pattern):
    out = np.full(6, 7.0)
    with pytest.raises(wo.ArgumentError, match=f"{name}: .*{pattern}"):
        getattr(llmc, name)(ctx, out, *rest)
    assert (out == 7).all()
