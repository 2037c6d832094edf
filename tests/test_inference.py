"""Scoring, sampling and beam search, against brute force and `torch.nn`."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

import textgen
from tests.helpers import plain_log_probabilities, plain_losses, random_model
from textgen.data.vocabulary import EOS
from textgen.inference import generation, sampling, scoring, texts
from textgen.inference.prompt import feed
from textgen.inference.step import Steps
from textgen.settings import CELLS, Sampling


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize(("tie", "layers"), [(False, 1), (True, 2)])
@pytest.mark.parametrize("plain_path", [False, True])
def test_steps_and_scores_equal_torch_modules_loaded_from_the_file(cell, tie, layers, plain_path, tmp_path):
    random_model(cell, tie=tie, layers=layers, scale=1.5).save(path := tmp_path / "m.safetensors", half=True)
    [model], text = textgen.load(path), "abcabfedd" * 9
    ids = model.vocabulary.encode(text).tolist()
    plain = plain_log_probabilities(safetensors.torch.load_file(path), cell, ids)
    [score] = textgen.perplexity(model, text, plain=plain_path)
    assert score.losses == pytest.approx(-plain[range(len(ids)), ids].numpy(), abs=1e-4)
    assert score.perplexity == pytest.approx(math.exp(score.losses.mean()), rel=1e-5)
    steps = Steps(model.network, plain_path)
    for length in (0, 1, 5, 81):  # the longest is read as a window
        prompt = feed(model, steps, text[:length])
        logits, _ = steps.exact([prompt.last], prompt.state)
        torch.testing.assert_close(
            torch.from_numpy(logits[0]).log_softmax(0), plain[length], atol=1e-4, rtol=0
        )


@given(
    st.sampled_from(CELLS),
    st.text("abcdef", min_size=1, max_size=30),
    st.text("abcdefz", min_size=2, max_size=2),
)
def test_a_later_token_never_changes_an_earlier_score(cell, text, endings):
    first, second = (textgen.perplexity(random_model(cell), text + end)[0].losses for end in endings)
    assert np.array_equal(first[:-1], second[:-1])


def test_every_token_counts_and_a_file_scores_as_the_same_text_typed(tmp_path):
    model = random_model(words=["a", "b"], kind="whitespace", documents=True)
    assert textgen.perplexity(model, "a")[0].tokens == 1
    (tmp_path / "t.txt").write_text("a b\n\nb\n")
    (tmp_path / "t.csv").write_text("id,text\n1,a b\n2,b\n")
    for source in ({"text": "a b\n\nb\n"}, {"file": tmp_path / "t.txt"}, {"file": tmp_path / "t.csv"}):
        [score] = textgen.perplexity(model, **source)
        assert score.ids.tolist() == [4, 5, EOS, 5]
        assert score.loss == pytest.approx(plain_losses(model, score.ids).mean(), abs=1e-5)


def test_a_model_that_knows_line_breaks_keeps_those_of_a_file(tmp_path):
    model = random_model(words="ab\n", documents=True)
    (tmp_path / "t.txt").write_text("ab\nb\n")
    (tmp_path / "t.csv").write_text('id,text\n1,"ab\nb"\n')
    for source in ({"text": "ab\nb"}, {"file": tmp_path / "t.txt"}, {"file": tmp_path / "t.csv"}):
        assert textgen.perplexity(model, **source)[0].ids.tolist() == [4, 5, 6, 5]


@given(
    st.sampled_from(CELLS),
    st.lists(st.text("abcz", min_size=1, max_size=12), min_size=1, max_size=8),
    st.booleans(),
)
def test_each_line_scores_as_it_would_alone(monkeypatch, cell, lines, plain):
    monkeypatch.setattr(scoring, "BATCH_TOKENS", 30)
    model = random_model(cell, scale=1.5)
    for line, score in zip(
        lines, textgen.perplexity(model, "\n\n".join(lines), each=True, plain=plain), strict=True
    ):
        assert score.losses == pytest.approx(plain_losses(model, model.vocabulary.encode(line)), abs=1e-4)
        assert (score.unknown, score.characters) == (line.count("z"), len(line))


def test_unknown_tokens_are_named_and_charged_for_their_spelling():
    model = random_model(words=["a", "b"], kind="whitespace")
    [score] = textgen.perplexity(model, "a  猫x   b")
    assert (score.unknown, score.unknown_tokens) == (1, ["猫x"])
    assert score.spelling_losses == pytest.approx([0, 32 * math.log(2), 0])
    assert score.bits_per_char == pytest.approx(
        (plain_losses(model, [4, 0, 5]).sum() / math.log(2) + 8 * 4) / 6
    )


@pytest.mark.parametrize("blank", ["", " \n\t"])
def test_a_blank_text_is_refused(blank):
    with pytest.raises(textgen.TextgenError, match="nothing to score"):
        textgen.perplexity(random_model(), blank)


def test_only_models_with_one_vocabulary_are_comparable():
    assert scoring.comparable([random_model("rnn"), random_model("gru")])
    assert not scoring.comparable([random_model(), random_model(words="abcdeg")])


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"),
    [(1, 0, 1), (0.5, 0, 1), (2, 5, 1), (1, 0, 0.7), (3, 0, 0.05), (1.5, 40, 0.8)],
)
def test_sampled_frequencies_match_the_stated_distribution(temperature, top_k, top_p):
    model = random_model(words=[chr(0x100 + i) for i in range(300)], scale=2)
    logits = plain_log_probabilities(model.network.state_dict(), "lstm", [])[0].double().numpy()
    ranked = sorted(range(EOS, 304), key=lambda i: -logits[i])[: top_k or None]
    chances = np.exp(logits[ranked] / temperature) / np.exp(logits[ranked] / temperature).sum()
    chances = chances[chances.cumsum() - chances < top_p]
    expected = dict(zip(ranked, chances / chances.sum(), strict=False))

    random, draws = np.random.default_rng(0), 6000
    probs = sampling.logits_to_probs(logits.astype(np.float32), temperature, top_k, top_p)
    seen = Counter(sampling.sample(probs, random) for _ in range(draws))
    assert set(seen) <= set(expected)
    assert all(abs(seen[i] - draws * p) <= 4.5 * math.sqrt(draws * p) + 2 for i, p in expected.items())
    bars = generation.next_tokens(model, "", Sampling(temperature, top_k, top_p), 3)
    assert [chance for *_, chance in bars] == pytest.approx(list(expected.values())[:3], rel=1e-3)


@pytest.mark.parametrize("temperature", [0, 1e-9, 1e-5])
@pytest.mark.parametrize("cell", CELLS)
def test_a_cold_temperature_is_greedy_with_the_prompt_fed_once(cell, temperature):
    model, ids = random_model(cell, scale=2), [4, 5, 6]
    for _ in range(12):
        ids.append(
            EOS + int(plain_log_probabilities(model.network.state_dict(), cell, ids)[-1, EOS:].argmax())
        )
    assert textgen.generate(model, "abc", temperature=temperature, length=12)[0].ids == ids[3:]


def test_markers_are_never_drawn_and_the_end_prints_as_a_newline():
    model = random_model()
    model.network.output.bias[: EOS + 1] += torch.tensor([50, 50, 50, 3])
    [text] = textgen.generate(model, "a😀", length=300, seed=1)
    assert (min(text.ids), text.tokens, text.unknown) == (EOS, 300, ["😀"])
    assert text.text.count("\n") == text.ids.count(EOS)


def test_a_seed_gives_the_same_text_streamed_or_not():
    model = random_model(scale=1)
    [whole] = textgen.generate(model, "a", seed=5)
    assert (
        "".join(textgen.stream(model, "a", seed=5))
        == whole.text
        != textgen.generate(model, "a", seed=6)[0].text
    )


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("normalise", [False, True])
def test_a_wide_beam_equals_exhaustive_search(cell, normalise):
    model = random_model(cell, words="ab", scale=2)
    paths = [[*p, EOS] for n in range(4) for p in itertools.product((4, 5), repeat=n)]
    paths += map(list, itertools.product((4, 5), repeat=4))
    scores = [-plain_losses(model, [4, *path])[1:].sum() for path in paths]
    ranked = sorted(zip(scores, paths, strict=True), key=lambda s: -s[0] / (len(s[1]) if normalise else 1))
    beams = textgen.beam(model, "a", width=100, length=4, normalise=normalise)
    assert [beam.ids for beam in beams] == [path for _, path in ranked]
    assert [beam.log_probability for beam in beams] == pytest.approx([score for score, _ in ranked], abs=1e-4)
    assert all(beam.finished == beam.text.endswith("<eos>") == (beam.ids[-1] == EOS) for beam in beams)


@given(st.sampled_from(CELLS), st.text("abcdef", max_size=5))
def test_a_beam_of_width_one_is_greedy_and_its_figure_is_the_scorers(cell, prompt):
    model = random_model(cell, scale=2, layers=2)
    [beam] = textgen.beam(model, prompt, width=1, length=8)
    assert beam.ids == textgen.generate(model, prompt, temperature=0, length=len(beam.ids))[0].ids
    losses = scoring.token_losses(model.network, np.append(model.vocabulary.encode(prompt), beam.ids))
    assert beam.log_probability == pytest.approx(-losses[len(prompt) :].sum(), abs=1e-4)


@given(st.lists(st.integers(0, 2), max_size=30), st.lists(st.integers(0, 2), max_size=60), st.integers(2, 5))
def test_copied_spans_equal_brute_force(ours, theirs, span):
    runs = {tuple(theirs[i : i + span]) for i in range(len(theirs) - span + 1)}
    expected = [
        any(tuple(ours[s : s + span]) in runs for s in range(max(0, i - span + 1), i + 1))
        for i in range(len(ours))
    ]
    assert texts.copied(np.array(ours, np.int32), np.array(theirs, np.int32), span).tolist() == expected


@pytest.mark.parametrize("plain", [False, True])
def test_a_long_texts_losses_fill_one_array(plain):
    model, ids = random_model(scale=1), np.random.default_rng(0).integers(4, 10, 2100)
    so_far = list(scoring.text_losses(model.network, ids, plain))
    assert len(so_far) > 2 and all(np.shares_memory(each, so_far[-1]) for each in so_far)
    assert so_far[-1] == pytest.approx(plain_losses(model, ids), abs=1e-4)
