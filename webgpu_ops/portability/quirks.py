"""Run a few small kernels, to find where a driver's answers differ from others'."""

import math

import numpy as np

from ..context import Context
from ..runtime.dispatch.kernel import Kernel
from ..runtime.faults import LOOP_BUDGET
from ..wgsl.template.render import Template

_ANGLES = np.linspace(-3, 3, 64, dtype="float32")


def quirks(context: Context) -> dict[str, str]:
    """A sentence for each one that was found, under a name for scripts."""
    kernel = Kernel(context, Template.built_in("runtime/quirks"), {"precision": "f32"})
    given = context.tensor([89, -2, 3, 0, -1, math.nan])
    answers, sines = context.zeros(5), context.tensor(_ANGLES)
    kernel(given, answers, sines, workgroups=1)
    tanh, power, log_0, log_negative, finds_nan = answers.numpy().tolist()
    sine_error = np.abs(sines.numpy() - np.sin(_ANGLES.astype("float64"))).max()
    found = {
        "loops": context._traits.cuts_loops
        and f"Loops end after about {LOOP_BUDGET:,} iterations; a cut kernel raises LimitError.",
        "tanh": not abs(tanh - 1) < 1e-5 and f"tanh(89) is {tanh:g}, not 1.",
        "pow": not abs(power + 8) < 1e-4 and f"pow(-2, 3) is {power:g}, not -8.",
        "log": (log_0 != -math.inf or not math.isnan(log_negative))
        and f"log(0) is {log_0:g} and log(-1) is {log_negative:g}, not -inf and nan.",
        "nan-test": not finds_nan and "x != x is false for NaN.",
        "sin": not sine_error < 1e-5 and f"sin is off by up to {sine_error:.0e}.",
    }
    return {name: sentence for name, sentence in found.items() if isinstance(sentence, str)}
