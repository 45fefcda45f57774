"""What the cuda target does with no GPU. tests/cuda has the rest."""

import pytest

import tilewright
from checkpoints import write_folder
from models import encoder, tokens

NO_GPU = "no usable CUDA device|has no cuda target"


@pytest.fixture(autouse=True)
def _hide_any_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def test_each_way_in_says_that_there_is_no_gpu(tw, tmp_path):
    arguments, folder = tw.save(encoder(), tokens(1, 3)), write_folder(tmp_path / "model")
    for command in (["run", *arguments], ["generate", folder, "--tokens", 1]):
        assert any(text in tw.refuses(*command, "--target", "cuda") for text in NO_GPU.split("|"))
    with pytest.raises(tilewright.Error, match=NO_GPU):
        tilewright.InferenceSession(tmp_path / "model.onnx", target="cuda")
    with pytest.raises(tilewright.Error, match=NO_GPU):
        tilewright.Generator(folder, target="cuda")


def test_a_program_is_dumped_before_a_gpu_is_needed(tw):
    arguments = ["builtin:minilm-l6", "--target", "cuda", "--dim", "sequence=2", "--dump", "tiles"]
    done = tw.call("run", *arguments, status=1)
    if "has no cuda target" in done.stderr:
        pytest.skip("built without the cuda target")
    assert "layer5/mlp/down" in done.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("run builtin:vit-small --target cuda --precision f32", "for float32 use cpu"),
        ("run builtin:vit-small --target cuda --tiles 16", "not to the cuda target: --tiles"),
        ("run builtin:vit-small --target cuda --skip-padding", "applies to the cpu target only"),
        ("run builtin:vit-small --precision int4", "must be float32, float16 or FP8"),
        ("generate builtin:smollm2-135m --tokens 1 --precision f16", "f16 needs cuda"),
        ("generate builtin:smollm2-135m --tokens 1 --check", "needs --target cuda"),
        ("generate builtin:smollm2-135m --tokens 1 --target cuda --no-gating", "cpu target only"),
        ("run builtin:bert-base --target cpu --dim sequence=513", "takes 512 tokens at most"),
    ],
)
def test_options_that_do_not_apply(tw, flags, message):
    assert message in tw.refuses(*flags.split())
