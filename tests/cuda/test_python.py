"""Sessions and generators on cuda."""

import os

import numpy as np
import onnx
import pytest

from checkpoints import ON_EVERY_TARGET, ONLY_ON_CPU, RECORDED_ROWS, TEXT, recorded, write_folder
from exports import SWITCH, Plain, greedy
from models import assert_close, encoder, onnx_runtime, tokens

tilewright = pytest.importorskip("tilewright")


def session(**options):
    return tilewright.InferenceSession(encoder().SerializeToString(), target="cuda", **options)


def assert_right(on_cuda, feed):
    wanted = onnx_runtime(encoder(), feed)
    assert_close(dict(zip(wanted, on_cuda.run(feed), strict=True)), wanted, 2e-3)


@pytest.mark.parametrize(("case", "operator"), ONLY_ON_CPU.items())
def test_recurrent_layers_and_sinks_are_refused_by_name(tmp_path, case, operator):
    with pytest.raises(tilewright.Error, match=f"this target cannot run {operator}"):
        tilewright.Generator(write_folder(tmp_path, case), target="cuda")


@pytest.mark.parametrize("case", ON_EVERY_TARGET)
def test_logits_equal_those_of_transformers(tmp_path, case):
    logits = tilewright.Generator(write_folder(tmp_path, case), target="cuda").logits(TEXT)
    np.testing.assert_allclose(logits[RECORDED_ROWS], recorded(case)["logits"], atol=0.02)


def test_shapes_take_turns_with_one_workspace_and_a_bad_index_spoils_nothing():
    on_cuda = session(cached_shapes=2)
    for seed, shape in enumerate([(1, 3), (4, 50), (1, 3), (2, 9), (4, 50), (1, 3)]):
        feed = tokens(*shape, seed)
        assert_right(on_cuda, feed)
        feed["input_ids"][-1, -1] = -12
        with pytest.raises(tilewright.Error, match="index -12 is out of range"):
            on_cuda.run(feed)


def test_replays_give_the_same_bits():
    on_cuda, feed = session(), tokens(3, 30)
    assert len({on_cuda.run(feed)[0].tobytes() for _ in range(50)}) == 1


def test_a_next_turn_reuses_the_cache_and_a_small_cache_takes_prompts_in_turn(tmp_path):
    def generator(**options):
        return tilewright.Generator(write_folder(tmp_path), target="cuda", **options)

    chat = generator()
    reply = list(chat.stream(TEXT[:50], 20, ignore_eos=True))
    turn = TEXT[:50] + reply + [3, 4]
    wanted = generator().generate([turn], 5, ignore_eos=True)
    assert (chat.generate([turn], 5, ignore_eos=True), chat.last.reused_tokens) == (wanted, 69)
    small = generator(cache_tokens=80)
    assert small.generate([turn, TEXT[:50]], 5, ignore_eos=True) == [wanted[0], reply[:5]]
    with pytest.raises(tilewright.Error, match="cache is full: it holds 80 tokens"):
        small.generate([turn], 30, ignore_eos=True)


def test_a_few_new_tokens_may_cross_a_page_and_a_part(tmp_path, emulate):
    emulate(multiprocessors=48)
    folder, text = write_folder(tmp_path), TEXT * 2
    on_cuda, on_cpu = tilewright.Generator(folder, target="cuda"), tilewright.Generator(folder)
    on_cuda.generate([text[:124]], 1)
    wanted = on_cpu.generate([text[:131]], 4, ignore_eos=True)
    assert on_cuda.generate([text[:131]], 4, ignore_eos=True) == wanted
    assert on_cuda.last.reused_tokens == 124


def test_a_stream_uses_the_token_loop_and_shares_it(tmp_path):
    generator = tilewright.Generator(write_folder(tmp_path, "gemma2"), target="cuda")
    prompts = [TEXT[:50], [*TEXT[:45], 3], TEXT[9:20]]
    # Sampling from one token is greedy too, but the host does it.
    wanted = generator.generate(prompts, 70, ignore_eos=True, top_k=1)
    streams = [generator.stream(prompt, 70, ignore_eos=True) for prompt in prompts]
    assert np.transpose(list(zip(*streams, strict=True))).tolist() == wanted

    other = generator.add(prompts[2], 70, ignore_eos=True)
    stream = generator.stream(prompts[0], 70, ignore_eos=True)
    assert [next(stream), next(stream)] == wanted[0][:2]
    # The other request ran beside it: in the prompts' step, in its launch, and in this one.
    (update,) = generator.step()
    assert (update.request, update.tokens) == (other, wanted[2][: len(update.tokens)])
    assert len(update.tokens) > 1 + 1 + 32
    with pytest.raises(tilewright.Error, match="a draft model could change the tokens"):
        tilewright.Generator(tmp_path, target="cuda", draft=tmp_path)


def test_a_step_is_checked_again_once_its_keys_are_split(tmp_path, sabotage):
    sabotage(multiprocessors=8)
    generator = tilewright.Generator(write_folder(tmp_path), target="cuda")
    text = (TEXT * 2)[:124]
    (reply,) = generator.generate([text], 3, ignore_eos=True)
    sabotage(fault=1)
    with pytest.raises(tilewright.Error, match="failed the check of its first run"):
        generator.generate([text + reply], 4, ignore_eos=True)


def test_an_export_whose_check_fails_does_not_fall_back_to_a_copied_cache(tmp_path, sabotage):
    onnx.save(Plain().build(), tmp_path / "model.onnx")
    sabotage(fault=1)
    with pytest.raises(tilewright.Error, match="failed the check of its first run"):
        tilewright.Generator(tmp_path / "model.onnx", target="cuda")


def test_the_token_loop_stops_at_an_exports_switch(tmp_path):
    model, prompt = Plain(switch="where").build(), TEXT[: SWITCH - 3]
    onnx.save(model, tmp_path / "model.onnx")
    found = tilewright.Generator(tmp_path / "model.onnx", target="cuda").generate([prompt], 6)
    assert found == [greedy(model, prompt, 6, keeps_cache=False)[0]]


def test_a_cache_that_outgrows_the_gpu_leaves_the_generator_usable(tmp_path, sabotage):
    generator = tilewright.Generator(write_folder(tmp_path), target="cuda")
    sabotage(memory=1)
    with pytest.raises(tilewright.Error, match="out of memory"):
        generator.generate([TEXT[:9]], 4)
    sabotage(memory=1 << 30)
    assert generator.generate([TEXT[:9]], 4) == tilewright.Generator(tmp_path).generate(
        [TEXT[:9]], 4
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_child_of_a_fork_is_refused_and_the_parent_goes_on(tmp_path):
    on_cuda, generator = session(), tilewright.Generator(write_folder(tmp_path), target="cuda")
    assert_right(on_cuda, tokens(1, 3))
    if (child := os.fork()) == 0:
        try:
            for call in (lambda: on_cuda.run(tokens(1, 3)), lambda: generator.generate([[1]])):
                with pytest.raises(tilewright.Error, match="child of a fork"):
                    call()
            os._exit(0)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert_right(on_cuda, tokens(1, 3))


def test_int4_means_the_same_weights_as_on_cpu(tmp_path):
    folder = write_folder(tmp_path)
    exact, on_cpu, on_cuda = (
        tilewright.Generator(folder, **options).logits(TEXT[:20])
        for options in ({}, {"precision": "int4"}, {"precision": "int4", "target": "cuda"})
    )
    # What is left comes from rounding the activations to 8 bits on cpu.
    assert np.linalg.norm(on_cuda - on_cpu) < np.linalg.norm(on_cuda - exact) / 3
