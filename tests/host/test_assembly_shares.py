"""scripts/gpu_compilers reads loops out of assembly."""

import runpy
from pathlib import Path

import pytest

shares = runpy.run_path(Path(__file__).parents[2] / "scripts/gpu_compilers/assembly.py")["shares"]


@pytest.mark.quick
def test_inner_loops_count_once_for_each_trip():
    lines = ["BB0:", "\ts_mov_b32", "BB1:", "\tbuffer_load_dwordx4", "BB2:"]
    lines += [*["\tv_fmac_f32_e32"] * 3, "\ts_cbranch_scc0 BB2", "\ts_cbranch_scc0 BB1"]
    assert shares("amd", "\n".join([*lines, "\tv_fma_f32", "\ts_endpgm"]), 2) == (3 / 4, 6 / 10)


def test_code_after_a_loop_is_left_out_wherever_it_lies():
    lines = ["BB1:", "\ts_cbranch_scc1 BB3", "BB2:", "\tbuffer_store_dword", "\ts_endpgm", "BB3:"]
    lines += ["\tv_dual_fmac_f32 v0 :: v_dual_fmac_f32 v1", "\ts_branch BB1"]
    assert shares("amd", "\n".join(lines), 4) == (2 / 4, 2 / 4)


def test_repeats_count_and_straight_code_has_no_share():
    loop = "l1:\n(rpt1)mad.f32 r0.x\n(rpt4)nop\njump #l1"
    assert shares("qualcomm", loop, 4).hot_loop == 2 / 8
    assert shares("amd", "\tv_fma_f32", 4) == shares("apple", "", 4) == (None, None)
