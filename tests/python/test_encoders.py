"""Embedder and Reranker, against what sentence-transformers gives."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from checkpoints import seeded
from encoders import CASES, QUERY, TEXTS, is_reranker, recorded, text_of, write_encoder, write_texts
from models import Net
from tilewright import Embedder, Error, Reranker

pytestmark = pytest.mark.filterwarnings("ignore:texts were cut")


def results_of(folder, case, texts=TEXTS, **options):
    if is_reranker(case):
        return Reranker(folder, **options).score(QUERY, texts)
    return Embedder(folder, **options).embed(texts)


def edit(path, **keys):
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


@pytest.mark.parametrize("case", CASES)
def test_results_are_those_of_sentence_transformers(tmp_path, case):
    found = results_of(write_encoder(tmp_path, case), case, threads=2)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, recorded(case)["results"], atol=5e-5, rtol=1e-5)


@pytest.mark.parametrize("precision", ["f32", "bf16", "int8"])
@pytest.mark.parametrize("case", ["MPNet embeds", "first token", "mean with biases"])
def test_a_result_depends_on_neither_its_pack_nor_the_threads(tmp_path, case, precision):
    folder = write_encoder(tmp_path, case)
    texts = [text_of(length, length) for length in [0, 0, 1, 5, 6, 30, 31, 63, 64, 70, 130, 148]]
    together = results_of(folder, case, texts * 3, precision=precision, threads=5)
    kind = Reranker if is_reranker(case) else Embedder
    model = kind(folder, precision=precision, threads=1)
    alone = [
        model.score(QUERY, [text])[0] if is_reranker(case) else model.embed(text) for text in texts
    ]
    np.testing.assert_array_equal(together, alone * 3)
    exact = results_of(folder, case, texts * 3)
    assert np.linalg.norm(together - exact) <= 0.1 * np.linalg.norm(exact)
    assert np.array_equal(together, exact) == (precision == "f32")


def test_threads_may_share_a_model(tmp_path):
    embedder = Embedder(write_encoder(tmp_path), threads=2)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(embedder.embed, TEXTS * 20))
    np.testing.assert_array_equal(found, embedder.embed(TEXTS * 20))


def test_older_names_and_a_root(tmp_path):
    def older(name):
        return "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    found = Embedder(write_encoder(tmp_path, rename=older)).embed(TEXTS)
    np.testing.assert_allclose(found, recorded("Bert embeds")["results"], atol=5e-5)


@pytest.mark.parametrize("case", ["MPNet embeds", "ModernBert ranks"])
def test_weights_in_float16(tmp_path, case):
    found = results_of(write_encoder(tmp_path, case, dtype=np.float16), case)
    np.testing.assert_allclose(found, recorded(case)["results"], atol=5e-5)


def test_prompts_dimensions_and_progress(tmp_path, capsys):
    embedder = Embedder(write_encoder(tmp_path, "every pooling, without the prompt"))
    whole = embedder.embed(["w4"], prompt_name="passage")
    assert (whole == embedder.embed(["w4"], prompt="w9 ")).all()
    assert (whole != embedder.embed(["w4"])).any()
    wanted = whole[:, :5] / np.linalg.norm(whole[:, :5])
    np.testing.assert_allclose(
        embedder.embed(["w4"], prompt="w9 ", dimensions=5), wanted, rtol=1e-6
    )
    assert embedder.embed([]).shape == (0, 96)
    assert capsys.readouterr().err == ""
    embedder.embed(iter(["w4", "w5"]), progress=True)
    assert "/2" in capsys.readouterr().err


def test_a_long_text_is_never_cut_silently(tmp_path):
    embedder = Embedder(write_encoder(tmp_path))
    with pytest.warns(UserWarning, match="cut to 150 tokens"):
        embedder.embed(TEXTS)
    with pytest.raises(Error, match="text 3 has 202 tokens, but the model takes 150"):
        embedder.embed(TEXTS, truncate=False)
    # RoBERTa's first two positions are not for tokens.
    folder = write_encoder(tmp_path / "roberta", "Roberta embeds")
    edit(folder / "tokenizer_config.json", model_max_length=10**30)
    assert Embedder(folder).max_tokens == 158
    assert np.isfinite(Embedder(folder).embed(TEXTS)).all()


def test_another_family_takes_its_onnx_file(tmp_path):
    write_texts(tmp_path, "Bert embeds")
    edit(tmp_path / "config.json", model_type="other")
    with pytest.raises(
        Error, match=r"'other' is not one of bert.*\n  help: export it to onnx/model"
    ):
        Embedder(tmp_path)
    table = seeded("table", (40, 16)).astype(np.float32)
    net = Net()
    ids = net.input("input_ids", np.ones((1, 3), np.int64), ["batch", "length"])
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx/model.onnx").write_bytes(
        net.model(net.Tanh(net.Gather(table, ids))).SerializeToString()
    )
    wanted = [np.tanh(table[[0, *rows, 2]]).mean(axis=0) for rows in ([5], [7, 4], [6])]
    for path in (tmp_path, tmp_path / "onnx/model.onnx"):
        np.testing.assert_allclose(Embedder(path).embed(["w1", "w3 w0", "w2"]), wanted, atol=1e-6)


@pytest.mark.parametrize(
    ("file", "keys", "message"),
    [
        ("config.json", {"position_embedding_type": "relative_key"}, "'position_embedding_type'"),
        ("config.json", {"is_decoder": True}, "'is_decoder' is set"),
        ("config.json", {"n_heads": 3}, "does not make 3 heads"),
        ("config.json", {"hidden_dim": 25}, "but the configuration needs"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "pooling mode 'median'"),
        ("2_Dense/config.json", {"activation_function": "os.system"}, "activation 'os.system'"),
        ("2_Dense/config.json", {"use_residual": True}, "has a residual"),
    ],
)
def test_what_cannot_be_followed_is_refused(tmp_path, file, keys, message):
    edit(write_encoder(tmp_path, "dense, lower case and short") / file, **keys)
    with pytest.raises(Error, match=message):
        Embedder(tmp_path)


def test_bad_calls(tmp_path):
    embedder = Embedder(write_encoder(tmp_path))
    with pytest.raises(Error, match="use Embedder"):
        Reranker(tmp_path)
    with pytest.raises(TypeError, match="text 1 must be a string, not NoneType"):
        embedder.embed(["w1", None])
    with pytest.raises(Error, match="not valid Unicode"):
        embedder.embed("\ud83d")
    with pytest.raises(Error, match="no prompt 'title'"):
        embedder.embed("w1", prompt_name="title")
    with pytest.raises(Error, match="from 1 to 16"):
        embedder.embed("w1", dimensions=17)
    with pytest.raises(Error, match="precision is 'int4'"):
        Embedder(tmp_path, precision="int4")
