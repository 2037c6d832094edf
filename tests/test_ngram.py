import math
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import STORY
from textgen import Text, load_corpus
from textgen.data.vocabulary import BOS, EOS
from textgen.models.ngram import _discounts, baseline_losses, kneser_ney_losses

TOKENS = st.lists(st.integers(4, 7), min_size=1, max_size=60)


@given(st.lists(st.integers(EOS, 6), min_size=1, max_size=80), st.lists(st.integers(EOS, 7), max_size=6))
def test_probabilities_sum_to_one_after_any_context(train, context):
    losses = [
        kneser_ney_losses(np.array(train), np.array([*context, i]), 8)[-1] for i in range(8) if i != BOS
    ]
    as_rare_as_bos = math.exp(-losses[0])
    assert np.exp(-np.array(losses)).sum() + as_rare_as_bos == pytest.approx(1)


@given(TOKENS, TOKENS)
def test_a_bigram_model_equals_the_textbook_formula(train, text):
    pairs = Counter(zip([BOS, *train], train, strict=False))
    tables = [{(None, token): n for token, n in Counter(token for _, token in pairs).items()}, pairs]
    expected = []
    for before, token in zip([BOS, *text], text, strict=False):
        probability = 1 / 8
        for context, table in zip((None, before), tables, strict=True):
            discount = _discounts(np.array(list(table.values())))
            row = defaultdict(int, {word: n for (c, word), n in table.items() if c == context})
            if total := sum(row.values()):
                freed = sum(discount[min(n, 3)] for n in row.values())
                probability = (row[token] - discount[min(row[token], 3)] + freed * probability) / total
        expected.append(-math.log(probability))
    assert kneser_ney_losses(np.array(train), np.array(text), 8, order=2) == pytest.approx(expected)


def test_the_5_gram_matches_the_published_penn_treebank_figure(data):
    assert math.exp(baseline_losses(load_corpus("ptb"), "test")["5-gram"].mean()) == pytest.approx(
        141.2, rel=0.01
    )


@pytest.mark.parametrize("lines", [False, True])
def test_sampled_runs_score_as_they_do_in_the_whole_text(lines):
    corpus = load_corpus(Text(STORY), {"lines": lines})
    positions = np.array([0, 2, 700]) + np.arange(50)[:, None]
    whole, sampled = baseline_losses(corpus, "valid"), baseline_losses(corpus, "valid", positions)
    assert all(sampled[name] == pytest.approx(whole[name][positions.T.ravel()]) for name in whole)
