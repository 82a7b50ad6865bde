"""Built-in kernels run without bounds checks, so no value in a tensor may lead one astray."""

import contextlib

import numpy as np
import pytest
from checking import as_tuple, map_arrays, prepare

import webgpu_ops as wo
from webgpu_ops.reference import REFERENCES

pytestmark = pytest.mark.filterwarnings("error:.*sanitizer")

# The ops that work an address out from their data.
NAMES = [
    *("embedding", "take_along_axis", "cross_entropy", "scatter_add", "bincount", "histogram"),
    *("sort", "top_k", "searchsorted", "max_pool2d"),
]
HOSTILE = {
    "f": [np.nan, -np.nan, np.inf, -np.inf, 3e38, -3e38, -0.0],
    "i": [-(1 << 31), (1 << 31) - 1, 1 << 30, -(1 << 30), 1 << 16, -1],
    "u": [(1 << 32) - 1, 1 << 31, 1 << 30, 1 << 16],
    "b": [False, True],
}


def without_index_reports(context):
    """The first fault hides all later ones, and so would the report of a bad index."""
    device = context._queue.device
    create = device.create_pipeline

    def silenced(shader):
        head = "fn wo_report_index(index: i32, limit: i32) {"
        assert (head in shader.source) == ("wo_report_index" in shader.source)
        source = shader.source.replace(head, head + " if true { return; }")
        return create(shader._replace(source=source))

    device.create_pipeline = silenced
    return context


@pytest.fixture(scope="module")
def sanitizer():
    with wo.Context(sanitize=True) as context:
        yield without_index_reports(context)


def run_on_hostile_data(context, name, call, share):
    random, (args, kwargs) = np.random.default_rng(0), prepare(context, call)[1]

    def spoil(tensor):
        values = tensor.numpy()
        chosen = random.random(values.shape) < share
        values[chosen] = random.choice(HOSTILE[values.dtype.kind], chosen.sum())
        tensor.write(values)

    map_arrays(spoil, (args, kwargs), wo.Tensor)
    with contextlib.suppress(wo.ArgumentError, wo.LimitError):
        for y in as_tuple(getattr(wo.ops, name)(*args, **kwargs)):
            if y.requires_grad:
                y.backward(context.full(y.shape, 1))
                break
    context.wait()


@pytest.mark.parametrize("name", NAMES)
def test_no_access_is_out_of_range(sanitizer, name):
    for share in (0.3, 1):
        run_on_hostile_data(sanitizer, name, REFERENCES[name].samples[0], share)
