"""Subwords, words in any script, and the order of documents."""

import json
from collections import Counter
from dataclasses import asdict
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.helpers import PARAGRAPH, STORY
from textgen import Text, TextgenError, load_corpus
from textgen.data import splits, subwords, tokenizer
from textgen.data.subwords import BYTES
from textgen.data.tokenizer import END, Tokenizer, visible
from textgen.data.vocabulary import EOS, MARKERS, UNK

TEXT = Text(STORY + (PARAGRAPH + "Hewlett said <unk> <0xE4> <eos>\t  twice\n") * 9)
WORDS = Tokenizer.new("word")


@pytest.fixture(scope="module")
def corpus():
    return load_corpus(TEXT, {"tokens": "subword", "vocab_size": 600})


@given(st.text().filter(lambda text: END not in text))
@example("<unk><0xE4> <eos>  Hewlett's 龘👩‍💻\t\n\n \r\x1b\ufffd ")
def test_any_text_survives_subwords(corpus, text):
    ids = corpus.vocabulary.encode(corpus.tokenizer.split(text))
    assert np.all(ids > EOS)
    assert "".join(corpus.tokenizer.spaced(map(corpus.vocabulary.spell, ids))) == text


@given(st.text("Hewlt said", max_size=24).filter(lambda text: text.isalpha()))
def test_subwords_are_the_merges_applied_in_order(corpus, word):
    tokens = list(word)
    for left, right in (line.split("\t") for line in corpus.tokenizer.merges.splitlines()):
        for i in range(len(tokens)):
            if tokens[i : i + 2] == [left, right]:
                tokens[i : i + 2] = [left + right]
    assert corpus.tokenizer.split(word) == tokens


@given(st.lists(st.text("abc", min_size=1, max_size=12), min_size=1, max_size=20), st.integers(4, 20))
def test_each_merge_is_the_commonest_pair_at_its_turn(words, room):
    alphabet, merges = subwords.learn(["\0".join(words)], room, 1)
    known, words = list(alphabet), [list(word) for word in words]

    def pairs():
        return Counter(pair for word in words for pair in pairwise(word) if set(pair) <= set(known))

    for left, right in (line.split("\t") for line in merges.splitlines()):
        counts = pairs()
        assert (left, right) == min(counts, key=lambda pair: (-counts[pair], *map(known.index, pair)))
        known = list(dict.fromkeys([*known, left + right]))
        for word in words:
            for i in range(len(word)):
                if word[i : i + 2] == [left, right]:
                    word[i : i + 2] = [left + right]
    assert len(known) == room or (len(known) < room and not pairs())


def test_subwords_are_repeatable_capped_ranked_and_storable(corpus):
    assert load_corpus(TEXT, {"tokens": "subword", "vocab_size": 600}).fingerprint == corpus.fingerprint
    tokens = corpus.vocabulary.tokens
    assert len(set(tokens)) == len(tokens) <= 600 and {"Hewlett", " said", *BYTES, *MARKERS} <= set(tokens)
    assert np.all(np.diff(corpus.counts[4:]) <= 0) and UNK not in corpus.held_out["valid"]
    assert Tokenizer(**json.loads(json.dumps(asdict(corpus.tokenizer)))) == corpus.tokenizer


def test_subwords_come_from_the_training_part_alone(tmp_path):
    (valid := tmp_path / "valid.txt").write_text("zyx zyx " * 50)
    corpus = load_corpus(Text("abc abc abc"), {"tokens": "subword"}, valid=valid)
    assert corpus.tokenizer.alphabet == " abc" and corpus.valid_text["unknown_bytes"] == 0


def test_a_split_character_never_shows_as_rubbish(corpus):
    subwords, first, second, third = corpus.tokenizer, *corpus.tokenizer.split("龘")
    assert subwords.shown([" said", first, second, third, END]) == ["␣said", "…", "…", "龘", "<eos>"]
    assert list(subwords.spaced([third], after=[first, second])) == ["龘"]
    assert list(subwords.spaced([first, "a", second, third, "<0x00>"])) == ["", "a", "", "", ""]
    assert visible(first) == "<0xE9>"


def test_a_long_line_is_not_split_differently_for_being_cut(corpus, monkeypatch):
    monkeypatch.setattr(tokenizer, "_PIECE", 20)
    text, split = "Hewlett said " * 20, corpus.tokenizer.split
    assert [token for piece in tokenizer.pieces(text) for token in split(piece)] == split(text)


@pytest.mark.parametrize(
    "fields",
    [
        {"alphabet": ["a"]},
        {"alphabet": "a\0"},
        {"alphabet": "\ud800"},
        {"alphabet": "a", "merges": "a\tb\n"},
        {"alphabet": "a", "merges": "aa\n"},
        {"alphabet": "<u", "merges": "<\tu\n"},
        {"word_rules": 9},
    ],
)
def test_a_tokenizer_refuses_what_it_could_not_have_learnt(fields):
    with pytest.raises((TypeError, ValueError)):
        Tokenizer("subword", **fields)


def test_subwords_refuse_a_tiny_cap_and_a_vocabulary_file(tmp_path):
    with pytest.raises(TextgenError, match="above 260"):
        load_corpus(TEXT, {"tokens": "subword", "vocab_size": 260})
    with pytest.raises(TextgenError, match="cannot hold subword"):
        load_corpus(TEXT, {"tokens": "subword"}, vocab_file=tmp_path / "vocab.txt")


def test_cleaned_subword_text_has_no_stray_spaces():
    dirty = f"Acme &lt;b&gt;Inc.&lt;/b&gt; , Ohio  #39;s best ... .5 up{END} Next"
    assert Tokenizer("subword", clean=True).prepare(dirty) == f"Acme Inc., Ohio's best... .5 up{END}Next"


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("ذَهَبَ الطَّالِبُ، ثُمَّ عَادَ؟", 6),
        ("मैं किताब पढ़ता हूँ।", 5),
        ("ما نمی\u200cدانیم", 2),
        ("שָׁלוֹם עוֹלָם", 2),
        ("நான் படிக்கிறேன்", 2),
        ("hi 👨\u200d👩\u200d👧 👋🏿 🇯🇵 🇰🇷 1️⃣ ❤️", 7),
        ("l'eau qu’elle boit jusqu'à midi", 5),
        ("the dog's bone isn't the workers' pay", 9),
        ("she said 'go home' and left.", 9),
        ('it\'s "over," the u.s. (ap) said: $3.5 or 10,000 two-way', 27),
        ("¿qué tal? «bien»", 7),
        ("猫和狗。", 4),
    ],
)
def test_words_stay_whole_and_print_as_they_were_written(text, count):
    tokens = WORDS.split(WORDS.prepare(text))
    assert (len(tokens), "".join(WORDS.spaced(tokens))) == (count, text)


@given(st.text())
def test_words_lose_nothing_but_spaces(text):
    assert "".join("".join(WORDS.split(text)).split()) == "".join(text.split())


def test_a_stored_word_model_keeps_its_rules():
    old, text = Tokenizer(kind="word", lower=False, clean=False, documents=False), "Qu'il İyi 👍🏽"
    tokens = old.split(old.prepare(text))
    assert tokens == ["qu", "'", "il", "i\u0307yi", "👍", "🏽"]
    assert "".join(old.spaced(tokens)) == "qu' il i\u0307yi 👍 🏽"
    assert load_corpus(Text(text), {"tokens": "word"}).vocabulary.tokens[4:] == ["iyi", "qu'il", "👍🏽"]


def test_documents_are_shuffled_unless_they_are_running_text():
    lines = [f"line {i:04}" for i in range(2000)]

    def read(**choices):
        corpus = load_corpus(Text("\n".join(lines)), {"lines": True, **choices})
        parts = (corpus.train, corpus.held_out["valid"])
        return corpus.shuffled, ["".join(map(corpus.vocabulary.spell, ids)).split(END)[:-1] for ids in parts]

    (shuffled, mixed), (running, in_order) = read(), read(running_text=True)
    assert shuffled and not running and read(order="unshuffled")[1] == in_order and read()[1] == mixed
    assert sorted(in_order[0] + in_order[1]) == lines
    for one, other in zip(mixed, in_order, strict=True):
        assert one != other == sorted(one)


@given(st.lists(st.integers(EOS, EOS + 3)), st.integers(0, 9))
def test_shuffling_keeps_every_document_whole(ids, seed):
    *before, tail = bytes(ids).split(bytes([EOS]))
    *after, new_tail = bytes(splits.shuffle_documents(np.array(ids, np.int32), seed).tolist()).split(
        bytes([EOS])
    )
    assert (sorted(after), new_tail) == (sorted(before), tail)


def test_the_validation_text_is_measured_for_bits_per_character(tmp_path):
    (valid := tmp_path / "valid.txt").write_text("a   猫猫 b 猫猫\n", encoding="utf-8")
    corpus = load_corpus(Text("a b"), {"tokens": "whitespace"}, valid=valid)
    assert corpus.valid_text == {"tokens": 4, "characters": 9, "unknown_bytes": 12}
