"""What makes a decoder's int4 accurate, and the user's cache that makes it quick to load."""

import numpy as np
import pytest

import tilewright
from checkpoints import TEXT, weights_of, write_folder


def error_of(folder, **options):
    wanted = tilewright.Generator(folder).logits(TEXT)
    found = tilewright.Generator(folder, **options).logits(TEXT)
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def test_channels_with_huge_values_cost_no_accuracy(tmp_path):
    """It is the same model, with some factors moved from the weights to the norms' gains."""
    plain = error_of(write_folder(tmp_path / "plain"), precision="int4")
    weights = weights_of("llama")
    for name, array in weights.items():
        if name.endswith("norm.weight"):
            array[::20] *= 16
        elif not any(each in name for each in ("embed", "o_proj", "down_proj")):
            array[:, ::20] /= 16
    lopsided = write_folder(tmp_path / "lopsided", weights=weights)
    assert error_of(lopsided, precision="int4") < 1.3 * plain < 0.2


def test_the_output_layer_is_found_in_the_graph_whatever_its_width(tw, tmp_path):
    weights = weights_of("llama")
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        weights[name] = np.resize(weights[name], (72, 48))  # As wide as the MLP.
    folder = write_folder(tmp_path / "model", weights=weights, vocab_size=72)
    flags = ["--tokens", "1", "--max-new-tokens", 1, "--no-speculation", "--dump", "tiles"]
    done = tw.call("generate", folder, *flags)
    assert (done.stdout + done.stderr).count("for the output layer") == 1


def test_a_cache_of_8_bits_is_half_the_size_and_near(tw, tmp_path):
    folder = write_folder(tmp_path / "model", "qwen3")
    assert error_of(folder, cache_bits=16) < 1e-4 < error_of(folder, cache_bits=8) < 0.02
    flags = ["--tokens", "1", "--max-new-tokens", 3, "--no-speculation", "--cache-bits"]
    sizes = [tw.json("generate", folder, *flags, bits)["cache_bytes"] for bits in (8, 16, 32)]
    assert sizes[0] < 0.55 * sizes[1] and sizes[1] < 0.55 * sizes[2]
    with pytest.raises(tilewright.Error, match="cache_bits is 4, but must be 8, 16 or 32"):
        tilewright.Generator(folder, cache_bits=4)
    with pytest.raises(tilewright.Error, match="cache_bits applies to the cpu target only"):
        tilewright.Generator(folder, cache_bits=8, target="ipu21")


def test_the_weights_are_the_same_fresh_from_the_cache_and_on_any_threads(tmp_path, monkeypatch):
    weights = weights_of("llama")
    for name in ("model.embed_tokens.weight", "lm_head.weight"):  # Enough to be worth keeping.
        weights[name] = np.resize(weights[name], (44000, 48))
    folder = write_folder(tmp_path / "model", weights=weights, vocab_size=44000)

    def logits(threads=2):
        return tilewright.Generator(folder, precision="int4", threads=threads).logits(TEXT[:3])

    def stored():
        return {path: path.stat().st_ino for path in tmp_path.glob("cache/tilewright/*/*/*")}

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    wanted = logits(threads=1)
    assert not stored()
    monkeypatch.delenv("TILEWRIGHT_CACHE_GB")
    np.testing.assert_array_equal(logits(), wanted)
    first = stored()
    np.testing.assert_array_equal(logits(), wanted)
    assert stored() == first and len(first) == 16
    for path in first:
        path.write_bytes(path.read_bytes()[::-1])
    np.testing.assert_array_equal(logits(), wanted)

    weights["lm_head.weight"][5] *= 2
    write_folder(folder, weights=weights, vocab_size=44000)
    np.testing.assert_allclose(logits()[:, 5], 2 * wanted[:, 5], atol=0.2)
    assert len({path.parent for path in stored()}) == 2
