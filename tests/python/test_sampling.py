"""Each request's own sampler, against NumPy on the model's logits."""

import math

import numpy as np
import pytest

import tilewright
from checkpoints import write_folder

VOCABULARY = 41
PROMPT = [5, 9, 5, 30, 2]


@pytest.fixture
def generator(tmp_path):
    return tilewright.Generator(write_folder(tmp_path / "model"), threads=1)


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits.astype(float), axis=-1, keepdims=True)


def steered(logits, reply, options):
    logits = logits.astype(float)
    for token, bias in options.get("logit_bias", {}).items():
        logits[token] += bias
    seen, penalty = np.isin(range(VOCABULARY), PROMPT + reply), options.get("repetition_penalty", 1)
    logits = np.where(seen, np.where(logits < 0, logits * penalty, logits / penalty), logits)
    counts = np.bincount(reply, minlength=VOCABULARY) if reply else np.zeros(VOCABULARY)
    logits -= options.get("presence_penalty", 0) * (counts > 0)
    logits -= options.get("frequency_penalty", 0) * counts
    allowed = options.get("allowed_tokens", lambda _: range(VOCABULARY))(reply)
    return np.where(np.isin(range(VOCABULARY), list(allowed)), logits, -np.inf)


@pytest.mark.parametrize(
    "options",
    [
        {"repetition_penalty": 1.7},
        {"repetition_penalty": 0.5},
        {"presence_penalty": 1.5},
        {"frequency_penalty": 0.4},
        {"logit_bias": {3: 2.0, 40: 1.5, 7: -math.inf}},
        {"allowed_tokens": lambda reply: range(len(reply) % 3, VOCABULARY, 3)},
        {"logit_bias": {5: 4}, "repetition_penalty": 2, "frequency_penalty": 0.2},
    ],
)
def test_penalties_biases_and_masks(generator, options):
    (reply,) = generator.generate([PROMPT], 60, ignore_eos=True, logprobs=0, **options)
    (logprobs,) = generator.last.logprobs
    rows = generator.logits(PROMPT + reply[:-1])[len(PROMPT) - 1 :]
    assert reply == [steered(row, reply[:i], options).argmax() for i, row in enumerate(rows)]
    assert [reply] != generator.generate([PROMPT], 60, ignore_eos=True)
    wanted = log_softmax(rows)[range(60), reply]
    np.testing.assert_allclose([each.logprob for each in logprobs], wanted, atol=1e-5)


def test_log_probabilities_of_a_prompt_that_is_in_the_cache():
    generator = tilewright.Generator("builtin:smollm2-135m", precision="int4")
    text = list(range(100, 220))
    wanted = log_softmax(generator.logits(text))
    assert generator.generate([text], 0, prompt_logprobs=3) == [[]]
    (found,) = generator.last.prompt_logprobs
    for each, row, token in zip(found, wanted[:-1], text[1:], strict=True):
        assert each.logprob == pytest.approx(row[token], abs=1e-5)
        top = np.argsort(-row, kind="stable")[:3]
        assert each.top == [(token, pytest.approx(row[token], abs=1e-5)) for token in top]


def test_min_p_draws_from_the_tokens_that_are_likely_enough(generator):
    weights = np.exp(generator.logits([5])[0] / 2)
    drawn = generator.generate([[5]] * 2000, 1, temperature=2, min_p=0.4)
    assert set(np.ravel(drawn)) == set(np.flatnonzero(weights >= 0.4 * weights.max()))
    assert 1 < len(set(np.ravel(drawn))) < VOCABULARY


@pytest.mark.parametrize("options", [{}, {"temperature": 0.8}])
def test_a_top_k_of_zero_is_no_limit(generator, options):
    wanted = generator.generate([PROMPT], 30, **options)
    assert generator.generate([PROMPT], 30, top_k=0, **options) == wanted


def test_a_seed_gives_the_tokens_that_release_139b040_gave(generator):
    options = {"temperature": 0.9, "top_k": 20, "top_p": 0.95, "seed": 7, "ignore_eos": True}
    assert generator.generate([PROMPT, [1]], 8, **options) == [
        [6, 20, 13, 33, 17, 3, 2, 33],
        [23, 12, 32, 16, 37, 13, 1, 35],
    ]


def test_a_mask_is_asked_once_for_each_token_even_with_drafts(generator):
    asked = []

    def mask(reply):
        asked.append(reply)
        return None if len(reply) == 30 else np.arange(VOCABULARY) == len(reply) % 4

    (reply,) = generator.generate([PROMPT], 60, ignore_eos=True, allowed_tokens=mask)
    assert asked == [reply[:i] for i in range(60)] and reply[:30] == [i % 4 for i in range(30)]
    assert generator.last.usage[0].accepted_tokens > 0


def test_a_requests_own_stop_tokens(generator):
    (free,) = generator.generate([PROMPT], 30, ignore_eos=True)
    end = free.index(free[9]) + 1
    assert generator.generate([PROMPT], 30, ignore_eos=True, stop_tokens=[free[9]]) == [free[:end]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_p": 1.5}, "min_p is 1.5"),
        ({"repetition_penalty": 0}, "repetition_penalty is 0"),
        ({"presence_penalty": math.inf}, "presence_penalty is inf"),
        ({"logit_bias": {41: 1}}, "logit_bias has the token 41"),
        ({"logit_bias": {4: math.nan}}, "a bias of nan"),
        ({"stop_tokens": [-1]}, "stop_tokens has the token -1"),
        ({"logprobs": -1}, "logprobs is -1"),
        ({"allowed_tokens": lambda _: []}, "no token is allowed at position 5"),
        ({"allowed_tokens": lambda _: [41]}, "no token in the vocabulary of 41"),
        ({"allowed_tokens": lambda _: [True] * 40}, "40 booleans"),
    ],
)
def test_options_out_of_range(generator, options, message):
    with pytest.raises(tilewright.Error, match=message):
        generator.generate([PROMPT], **options)


def test_a_misspelt_option_is_refused(generator):
    with pytest.raises(TypeError, match="temprature"):
        generator.generate([PROMPT], temprature=1)


def test_the_command(tw, generator):
    options = {"min_p": 0.1, "presence_penalty": 0.5, "logit_bias": {3: 2, 4: -math.inf}}
    wanted = generator.generate([PROMPT], 9, logprobs=2, prompt_logprobs=0, **options)
    flags = "--min-p 0.1 --presence-penalty 0.5 --logit-bias 3=+2 --logit-bias 4=-inf"
    flags += " --logprobs 2 --prompt-logprobs 0 --max-new-tokens 9"
    arguments = ["generate", generator.path, "--tokens", str(PROMPT)]
    found = tw.json(*arguments, *flags.split())
    assert found["tokens"] == wanted
    for key in ("logprobs", "prompt_logprobs"):
        assert found[key][0] == [
            {"logprob": each.logprob, "top": list(map(list, each.top))}
            for each in getattr(generator.last, key)[0]
        ]
    assert "not TOKEN=BIAS" in tw.refuses(*arguments, "--logit-bias", "3")
