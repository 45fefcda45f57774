"""What nvcc and the planner make of the target, as bench/gpu_loops.py reads it."""

import pytest

import gpu_loops
import sass
from checkpoints import write_folder
from command import BINARY

LISTING = """
        Function : f
        /*0000*/       MOV R0, RZ ;
        /*0010*/       LDS R1, [R0] ;
        /*0020*/  @!P0 BRA 0x70 ;
        /*0030*/       HMMA.16816.F32 R4, R1, R2, R4 ;
        /*0040*/   @P1 BRA 0x10 ;
        /*0050*/   @P2 BRA 0x90 ;
        /*0060*/       EXIT ;
        /*0070*/       STL [R1], R0 ;
        /*0080*/       BRA 0x30 ;
        /*0090*/       BRA 0x60 ;
"""


def test_a_loop_has_its_blocks_that_are_out_of_line_and_not_every_jump_back_is_one():
    (loop,) = sass.loops_in(sass.functions_in(LISTING)["f"])
    assert sorted(each.address for each in loop) == [0x10, 0x20, 0x30, 0x40, 0x70, 0x80]


@pytest.mark.parametrize("machine", ["sm_80", "sm_90", "sm_100", "sm_120"])
def test_page_loops_have_no_division_no_local_memory_and_no_block_barrier(machine):
    pages = [loop for loop in gpu_loops.hot_loops(BINARY, machine) if "page of" in loop.kind]
    assert len({(loop.size, loop.precision) for loop in pages}) == 16
    assert {(each.divisions, each.local_accesses, each.block_barriers) for each in pages} == {
        (0, 0, 0)
    }


@pytest.mark.parametrize("case", ["llama", "llama_tied_with_biases", "mistral", "qwen3", "gpt2"])
def test_a_decoders_layer_is_a_chain_of_five_tasks(tw, tmp_path, emulate, case):
    emulate(multiprocessors=12)
    dump = gpu_loops.dump_of_a_step(tw.binary, write_folder(tmp_path / "model", case))
    assert gpu_loops.longest_chain_in_a_layer(dump) == 5
