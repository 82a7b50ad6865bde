"""llm.c's functions and the optimizers, which work in place, at awkward values and sizes."""

import inspect

import numpy as np
import pytest
from awkward import assert_same_bits, lower_limits
from checking import poison_pool
from peers import F, torch

from webgpu_ops import llmc, optim
from webgpu_ops.verify.awkward import CHANGES, assert_agrees, each_change

PRECISIONS = torch.float32, torch.float64


def heads(x, count):
    """(B, T, ..., C) as (..., B, NH, T, C / NH)."""
    return x.unflatten(-1, (count, x.shape[-1] // count)).movedim(1, -2).movedim(0, -4)


def merged(x):
    return x.movedim(-4, 0).movedim(-2, 1).flatten(-2)


def encoder_backward(dwte, dwpe, dout, inp):
    return dwte.index_add(0, inp.flatten(), dout.flatten(0, 1)), dwpe + dout.sum(0)


def layernorm_forward(inp, weight, bias):
    mean = inp.mean(-1, keepdim=True)
    variance = (inp - mean).square().mean(-1, keepdim=True)
    rstd = torch.where(variance.float().isinf(), np.nan, (variance + 1e-5).rsqrt())
    return (inp - mean) * rstd * weight + bias, mean[..., 0], rstd[..., 0]


def layernorm_backward(dinp, dweight, dbias, dout, inp, weight, mean, rstd):
    normal, d = (inp - mean[..., None]) * rstd[..., None], dout * weight
    dx = d - d.mean(-1, keepdim=True) - normal * (d * normal).mean(-1, keepdim=True)
    sums = (x.sum((0, 1)) for x in (dout * normal, dout))
    return dinp + dx * rstd[..., None], *map(torch.add, (dweight, dbias), sums)


def matmul_backward(dinp, dweight, dbias, dout, inp, weight):
    rows = dout.flatten(0, 1)
    return dinp + dout @ weight, dweight + rows.T @ inp.flatten(0, 1), dbias + rows.sum(0)


def attention_forward(inp, NH):
    q, k, v = heads(inp, NH)
    scores = q @ k.mT / q.shape[-1] ** 0.5
    att = scores.masked_fill(torch.ones_like(scores).triu(1).bool(), -np.inf).softmax(-1)
    return merged(att @ v), scores.tril(), att


def attention_backward(dinp, dpreatt, datt, dout, inp, att, NH, stored):
    (q, k, v), dout, att = heads(inp, NH), heads(dout, NH), att.tril()
    datt = stored(datt + (dout @ v.mT).tril())
    dpreatt = dpreatt + (att * (datt - (att * datt).tril().sum(-1, keepdim=True))).tril()
    slopes = dpreatt.tril() / q.shape[-1] ** 0.5
    return dinp + merged(torch.stack([slopes @ k, slopes.mT @ q, att.mT @ dout])), dpreatt, datt


def gelu_backward(dinp, inp, dout):
    inp = inp.requires_grad_()
    slope = torch.autograd.grad(F.gelu(inp, approximate="tanh"), inp, dout)[0]
    return (dinp + slope,)


def crossentropy_softmax_backward(dlogits, dlosses, probs, targets, V):
    errors = probs[..., :V] - (torch.arange(V) == targets[..., None]).to(probs.dtype)
    return (dlogits + F.pad(errors * dlosses[..., None], (0, 2)),)


# Each function's buffers by their axes, and its twin, which returns the outputs. A twin takes the
# buffers and sizes that it names, and `stored` to round as a buffer does. "3" is for q, k and v.
FUNCTIONS = {
    "encoder_forward": ("B T C, B T, Vp C, T C", lambda inp, wte, wpe: (wte[inp] + wpe,)),
    "encoder_backward": ("Vp C, T C, B T C, B T", encoder_backward),
    "layernorm_forward": ("B T C, B T, B T, B T C, C, C", layernorm_forward),
    "layernorm_backward": ("B T C, C, C, B T C, B T C, C, B T, B T", layernorm_backward),
    "matmul_forward": (
        "B T OC, B T C, OC C, OC",
        lambda inp, weight, bias: (inp @ weight.T + bias,),
    ),
    "matmul_backward": ("B T C, OC C, OC, B T OC, B T C, OC C", matmul_backward),
    "attention_forward": ("B T C, B NH T T, B NH T T, B T 3 C", attention_forward),
    "attention_backward": (
        "B T 3 C, B NH T T, B NH T T, B T C, B T 3 C, B NH T T",
        attention_backward,
    ),
    "gelu_forward": ("N, N", lambda inp: (F.gelu(inp, approximate="tanh"),)),
    "gelu_backward": ("N, N, N", gelu_backward),
    "residual_forward": ("N, N, N", lambda inp1, inp2: (inp1 + inp2,)),
    "residual_backward": ("N, N, N", lambda dinp1, dinp2, dout: (dinp1 + dout, dinp2 + dout)),
    "softmax_forward": (
        "B T Vp, B T Vp",
        lambda logits, V: (F.pad(logits[..., :V].softmax(-1), (0, 2)),),
    ),
    "crossentropy_forward": (
        "B T, B T Vp, B T",
        lambda probs, targets: (-probs.gather(-1, targets[..., None])[..., 0].log(),),
    ),
    "crossentropy_softmax_backward": ("B T Vp, B T, B T Vp, B T", crossentropy_softmax_backward),
}


def llmc_arguments(name, B, T, C):
    sizes = {"B": B, "T": T, "C": C, "NH": 1, "OC": 3, "V": C, "Vp": C + 2, "N": B * T * C, "3": 3}
    shapes = [[sizes[axis] for axis in each.split()] for each in FUNCTIONS[name][0].split(",")]
    random, names = np.random.default_rng(0), [*inspect.signature(getattr(llmc, name)).parameters]
    arguments = {key: sizes[key] for key in names if key in sizes}
    for key, shape in zip(names[1:], shapes, strict=False):
        is_ids = key == "targets" or (key == "inp" and name.startswith("encoder"))
        low = 0.1 if key in ("probs", "att", "rstd") else -2
        arguments[key] = random.integers(0, C, shape) if is_ids else random.uniform(low, 2, shape)
    return arguments


def check_llmc(ctx, name, arguments, dtype="float32", note=""):
    arrays = {key: x for key, x in arguments.items() if isinstance(x, np.ndarray)}
    arrays = {key: x.astype(dtype) if x.dtype.kind == "f" else x for key, x in arrays.items()}
    tensors = {key: ctx.tensor(x) for key, x in arrays.items()}
    getattr(llmc, name)(ctx, **arguments | tensors)

    def expected(precision):
        twin = FUNCTIONS[name][1]
        given = {key: torch.tensor(x) for key, x in arrays.items()}
        given = {key: x.to(precision) if x.is_floating_point() else x for key, x in given.items()}
        given |= {"stored": lambda x: x.half().to(precision) if dtype == "float16" else x}
        given = arguments | given
        outputs = twin(**{key: given[key] for key in inspect.signature(twin).parameters})
        return [x.detach().numpy() for x in outputs]

    ours = [tensor.numpy() for tensor in tensors.values()]
    for key, *results in zip(arrays, ours, *map(expected, PRECISIONS), strict=False):
        assert_agrees(*results, f"{note} {key}", either_kind="backward" in name or key == "mean")
    return ours


@pytest.mark.parametrize(
    ("profile", "dtype"),
    [("default", "float32"), ("default", "float16"), ("swiftshader", "float32")],
)
@pytest.mark.parametrize("name", llmc.__all__)
def test_llmc_at_awkward_values(context_for, profile, name, dtype):
    arguments = llmc_arguments(name, 2, 3, 7)
    changed = {key: x for key, x in arguments.items() if getattr(x, "dtype", None) == "float64"}
    for note in each_change(changed, dtype):
        check_llmc(context_for(profile), name, arguments, dtype, note)


@pytest.mark.parametrize("name", llmc.__all__)
def test_llmc_at_awkward_sizes(each_driver, name, monkeypatch):
    for sizes in [(0, 3, 7), (2, 0, 7), (1, 1, 1)]:
        check_llmc(each_driver, name, llmc_arguments(name, *sizes), note=f"{sizes}:")
    lower_limits(each_driver, monkeypatch)
    each_driver._forget_plans()
    arguments = llmc_arguments(name, 1, 37, 31)
    first = check_llmc(each_driver, name, arguments)
    poison_pool(each_driver)
    assert_same_bits(first, check_llmc(each_driver, name, arguments))


OPTIMIZERS = [
    ("AdamW", {"lr": 0.1}),
    ("AdamW", {"lr": 0.1, "betas": (0.0, 0.0)}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.3}),
    ("clip_grad_norm", {"max_norm": 1.0}),
]


def check_optimizer(ctx, kind, options, arrays, dtype="float32", note=""):
    """`arrays` are a parameter, then its gradient at each step."""
    start, *steps = (array.astype(dtype) for array in arrays)
    x = ctx.tensor(start, requires_grad=True)
    peers = [torch.tensor(start).to(precision).requires_grad_() for precision in PRECISIONS]
    if kind != "clip_grad_norm":
        ours = getattr(optim, kind)({"x": x}, **options)
        theirs = getattr(torch.optim, kind)(peers, **options)
    for gradient in steps:
        x.grad = ctx.tensor(gradient)
        for peer in peers:
            peer.grad = torch.tensor(gradient).to(peer.dtype)
        if kind == "clip_grad_norm":
            norms = [torch.nn.utils.clip_grad_norm_(peer, **options).numpy() for peer in peers]
            assert_agrees(optim.clip_grad_norm({"x": x}, **options).numpy(), *norms, note)
            assert_agrees(x.grad.numpy(), *(peer.grad.numpy() for peer in peers), note)
            continue
        ours.step()
        theirs.step()
        assert_agrees(x.numpy(), *(peer.detach().numpy() for peer in peers), note, either_kind=True)
        for peer in peers if dtype == "float16" else ():
            peer.data = peer.data.half().to(peer.dtype)
    return [x.numpy(), x.grad.numpy()]


def test_every_optimizer_has_a_case():
    assert {kind for kind, _ in OPTIMIZERS} == set(optim.__all__)


@pytest.mark.parametrize(("kind", "options"), OPTIMIZERS)
def test_optimizers(each_driver, kind, options, monkeypatch):
    random = np.random.default_rng(0)
    arrays = dict(enumerate(random.uniform(-2, 2, (3, 37))))
    for dtype in CHANGES:
        for note in each_change(arrays, dtype):
            check_optimizer(each_driver, kind, options, arrays.values(), dtype, note)
    for size in (0, 1, 70001):
        check_optimizer(each_driver, kind, options, random.uniform(-2, 2, (3, size)))
    lower_limits(each_driver, monkeypatch)
    arrays = random.uniform(-2, 2, (3, 2503))
    assert_same_bits(*(check_optimizer(each_driver, kind, options, arrays) for _ in range(2)))
