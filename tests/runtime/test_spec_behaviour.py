"""Users' shaders behave as the specification says, where wgpu or a driver would not."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checking import need_feature

import webgpu_ops as wo

OUT = "@group(0) @binding(0) var<storage, read_write> out: array<u32>;\n"
LOOPS = (
    OUT
    + """@group(0) @binding(1) var<uniform> n: u32;
    fn count() -> u32 {
        var total = 0u;
        for (var i = 0u; i < n; i++) { for (var j = 0u; j < n; j++) { total++; } }
        return total;
    }
    @compute @workgroup_size(4) fn main(@builtin(local_invocation_index) i: u32) {
        if i == 2u { out[0] = count(); return; }
    }"""
)


def test_a_grid_past_the_limit_runs_each_invocation_once(each_driver):
    count = 65535 * 64 + 1
    out = each_driver.zeros(count, "uint32")
    each_driver.kernel(
        OUT
        + """@compute @workgroup_size({{workgroupSize}})
        fn main(@builtin(global_invocation_id) id: vec3u) {
            if id.x < arrayLength(&out) { out[id.x] += 1u; }
        }""",
        workgroup_size=64,
    )(out, threads=count)
    assert (out.numpy() == 1).all()


@pytest.mark.parametrize("axis", range(3))
def test_a_large_grid_shows_its_whole_self_to_the_shader(ctx, axis):
    kernel = ctx.kernel(
        OUT
        + """struct Ids { @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) all: vec3u }
        @group(1) @binding(0) var<uniform> axis: u32;
        @compute @workgroup_size(1)
        fn main(ids: Ids, @builtin(global_invocation_id) id: vec3<u32>,) {
            out[id[axis]] = ids.group[axis] + ids.all.x * ids.all.y * ids.all.z + dot(id, vec3u(1));
        }"""
    )
    count = 140_000
    out = ctx.zeros(count, "uint32")
    kernel(out, axis=axis, workgroups=[count if each == axis else 1 for each in range(3)])
    np.testing.assert_array_equal(out.numpy(), 2 * np.arange(count) + count)


def test_workgroup_memory_starts_as_zeros(each_driver):
    kernel = each_driver.kernel(
        OUT
        + """struct Mixed { count: atomic<u32>, grid: array<array<vec3u, 3>, 5>, m: mat2x2f }
        var<workgroup> plain: array<u32, 100>;
        var<workgroup> mixed: array<Mixed, 2>;
        var<workgroup> flag: bool;
        @compute @workgroup_size(2, 2) fn main(
            @builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) i: u32
        ) {
            if i != 0u { return; }
            out[group.x] = plain[99] + atomicAdd(&mixed[1].count, 1u) + mixed[1].grid[4][2].z
                + u32(mixed[0].m[1].y) + u32(flag);
            plain[99] = 1u; mixed[1].grid[4][2].z = 1u; mixed[0].m[1].y = 1.0; flag = true;
        }"""
    )
    out = each_driver.full(64, 9, "uint32")
    kernel(out, workgroups=64)
    assert not out.numpy().any()


def test_variables_start_afresh_in_each_turn_of_a_loop(each_driver):
    out = each_driver.zeros(4, "uint32")
    each_driver.kernel(
        OUT
        + """@compute @workgroup_size(1) fn main() {
            for (var i: u32; i < arrayLength(&out); i++) {
                var a: u32; var<function> b: array<vec2<u32>, 2>; var c = 0u;
                a++; b[i % 2u].y++; c++;
                out[i] = a + b[0].y + b[1].y + c;
            }
        }"""
    )(out, threads=1)
    assert out.numpy().tolist() == [3, 3, 3, 3]


def test_enable_subgroups(each_driver):
    need_feature(each_driver, "subgroups")
    out = each_driver.zeros(2, "uint32")
    each_driver.kernel(
        "enable subgroups;\n"
        + OUT
        + """@compute @workgroup_size(128) fn main(
            @builtin(subgroup_size) size: u32, @builtin(local_invocation_index) i: u32
        ) {
            var sum: u32;
            sum = subgroupAdd(1u);
            if i == 0u { out[0] = sum; out[1] = size; }
        }"""
    )(out, workgroups=1)
    total, size = out.numpy()
    assert total == size >= 4


def test_long_loops_give_the_right_count_or_raise(each_driver):
    kernel, out = each_driver.kernel(LOOPS), each_driver.zeros(1, "uint32")
    kernel(out, n=300, workgroups=1)
    if each_driver._traits.cuts_loops:
        with pytest.raises(wo.LimitError, match="<template>:main: this driver ends loops"):
            out.item()
    else:
        assert out.item() == 90_000
    kernel(out, n=250, workgroups=1)
    assert out.item() == 62_500


def test_an_id_out_of_range_fails_reads_until_it_has_been_seen(ctx):
    table, sound = ctx.zeros((3, 4)), ctx.full(1, 7)
    before = sound.read()
    rows = wo.ops.embedding(table, ctx.tensor([0, 5]))
    cancelled, ignored = rows.read(), rows.read()
    cancelled.cancel()
    assert "index 5" in repr(rows)
    with pytest.raises(wo.ArgumentError, match="embedding: index 5 is out of range for size 3"):
        sound.item()
    assert before.result() == 7
    assert isinstance(ignored.exception(), wo.ArgumentError)
    assert sound.item() == 7


@pytest.mark.parametrize("index", [-4, 3])
@pytest.mark.parametrize(
    "op",
    [
        lambda x, ids: wo.ops.embedding(x, ids),
        lambda x, ids: wo.ops.cross_entropy(x, ids),
        lambda x, ids: wo.ops.take_along_axis(x, ids[None], 1),
    ],
)
def test_every_op_that_indexes_reports_ids_out_of_range(each_device, op, index):
    op(each_device.zeros((3, 3)), each_device.tensor([0, 1, index]))
    with pytest.raises(wo.ArgumentError, match=f"index {index} is out of range for size 3"):
        each_device.wait()


def test_another_thread_cannot_swallow_a_fault(ctx):
    rows = wo.ops.embedding(ctx.zeros((3, 4)), ctx.tensor([5]))
    with ThreadPoolExecutor(1) as other:
        assert isinstance(other.submit(ctx.wait).exception(), wo.ArgumentError)
        other.submit(ctx.wait).result()
    with pytest.raises(wo.ArgumentError, match="index 5"):
        rows.numpy()
    ctx.wait()
