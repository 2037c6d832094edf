"""Files as people save them, tokens, vocabularies and splits."""

import csv
import io
import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import PARAGRAPH, STORY, random_model
from textgen import Text, TextgenError, load_corpus, perplexity
from textgen.data import files, splits, tokenizer
from textgen.data.tokenizer import END, Tokenizer, remove_markup
from textgen.data.vocabulary import EOS, UNK, Tally, Vocabulary
from textgen.settings import Reading

ROWS = ['Rain, then sun; "mostly" dry', "The harbour opened\nafter the storm", "Café prices went up again"]


def read(path, content, **reading):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return files.read_files([path], Reading(**reading))


def documents(source):
    return source.text.split(END)[:-1]


def as_csv(rows, separator=","):
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows(rows)
    return out.getvalue()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((PARAGRAPH, name) for name in ("utf-8", "utf-8-sig", "utf-16", "gb2312", "gbk")),
        ("清晨的小鎮還沒有醒來，河邊已經有人在洗菜。學校的鐘聲響了三下。", "big5"),
        ("朝の町はまだ静かで、川のそばでは野菜を洗う人がいます。", "cp932"),
        ("Le café où nous étions hier était fermé – c’est dommage pour les élèves.", "cp1252"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_encoding_and_line_end_reads_the_same(text, encoding, newline, tmp_path):
    assert read(tmp_path / "笔记 1", (text + newline + text).encode(encoding)).text == f"{text}\n{text}"


def test_a_separately_saved_accent_reads_as_one_character(tmp_path):
    assert read(tmp_path / "a.txt", "cafe\u0301", encoding="utf-8").text == "caf\u00e9"


def test_no_byte_is_dropped_and_the_encoding_can_be_overruled(tmp_path):
    assert read(tmp_path / "a.txt", "é".encode(), encoding="cp1252").text == "Ã©"
    with pytest.raises(TextgenError, match="33.3% of it does not fit"):
        read(tmp_path / "a.txt", b"ab\xff", encoding="utf-8")
    with pytest.raises(TextgenError, match="no encoding 'klingon'"):
        read(tmp_path / "a.txt", b"ab", encoding="klingon")


@pytest.mark.parametrize(
    ("content", "kind"),
    [(b"%PDF-1.4\n1 0 obj", "pdf"), (b"PK\x03\x04\x14\0\0\0", "zip"), (b"\x89PNG\r\n\x1a\n\0\0", "png")],
)
def test_a_binary_file_is_named_for_what_it_is(content, kind, tmp_path):
    with pytest.raises(TextgenError, match=f"not a text file.*{kind}"):
        read(tmp_path / "notes.txt", content)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "above", [[], [["Weather notes, spring"], []], [["Weather notes", "", ""], ["", "", ""]]]
)
@pytest.mark.parametrize("header", [[["id", " TEXT ", "label"]], [["id", "remark", "label"]], []])
def test_a_table_reads_the_same_however_it_is_laid_out(separator, above, header, tmp_path):
    source = read(
        tmp_path / "t.CSV", as_csv([*above, *header, *([i, row, 1] for i, row in enumerate(ROWS))], separator)
    )
    assert documents(source) == ROWS
    assert ("no header" in str(source.notes[0])) == (not header)


@given(
    st.lists(st.text('ab ,;\t"\n猫', min_size=1).map(lambda s: f"x{s}y"), min_size=1), st.sampled_from(",;\t")
)
def test_any_quoted_text_survives_a_csv(tmp_path, rows, separator):
    content = as_csv([["label", "text"], *([1, row] for row in rows)], separator)
    assert documents(read(tmp_path / "t.csv", content, encoding="utf-8")) == rows


def test_odd_but_clear_tables(tmp_path):
    assert documents(read(tmp_path / "t.csv", "text\nyes, she said\nno\n")) == ["yes, she said", "no"]
    assert documents(read(tmp_path / "t.tsv", 'id\ttext\n1\t"No," he said\n2\tfine\n')) == [
        '"No," he said',
        "fine",
    ]
    assert documents(read(tmp_path / "t.csv", f"id,text\n1,{'a' * 200_000}\n")) == ["a" * 200_000]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "t.csv",
            "title,summary\n" + "A long enough title,And a summary to go with it\n" * 3,
            "title, summary",
        ),
        ("t.csv", 'id,text\n1,"never closed\n2,b\n', "quotation mark"),
        ("t.csv", "id,text\n1,a\n2,b\n3,one, two\n4,c\n", "more cells"),
        ("t.csv", "1,2\n3,4\n", "no column of text"),
        ("t.jsonl", '{"text": "a"}\n{"text": \n', "line 2"),
        ("t.parquet", "words", "damaged"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(name, content, message, tmp_path):
    with pytest.raises(TextgenError, match=message):
        read(tmp_path / name, content)


def test_json_lines_parquet_saved_datasets_and_folders_read_alike(tmp_path):
    import datasets

    lines = "\n\n".join(json.dumps({"n": 1, "Body": row, "other": row.upper()}) for row in ROWS)
    assert documents(read(tmp_path / "t.jsonl", lines)) == ROWS
    assert documents(read(tmp_path / "t.jsonl", lines, column="OTHER")) == [row.upper() for row in ROWS]
    (folder := tmp_path / "folder").mkdir()
    (folder / ".DS_Store").write_bytes(b"\0\0")
    pyarrow.parquet.write_table(pyarrow.table({"Text": [*ROWS[:2], None]}), folder / "a.parquet")
    (folder / "b.txt").write_text(ROWS[2], encoding="utf-8")
    assert documents(files.read_files([folder], Reading())) == ROWS
    parts = {name: datasets.Dataset.from_dict({"text": ROWS[:n]}) for name, n in (("train", 3), ("test", 1))}
    datasets.DatasetDict(parts).save_to_disk(tmp_path / "saved")
    corpus = load_corpus(tmp_path / "saved")
    assert [np.sum(ids == EOS) for ids in (corpus.train, corpus.held_out["test"])] == [3, 1]


def test_empty_missing_oversized_and_unsegmented_input_is_refused(tmp_path):
    for place, choices, message in [
        (Text(" \n"), {}, "is empty"),
        ("no-such-thing", {}, "no file or corpus"),
        (tmp_path, {}, "holds no files"),
        (Text(PARAGRAPH), {"tokens": "whitespace"}, "Use char"),
        (Text(PARAGRAPH), {"token": "word"}, "Is it tokens"),
    ]:
        with pytest.raises(TextgenError, match=message):
            load_corpus(place, choices)
    (tmp_path / "a.txt").write_text("four")
    assert load_corpus(tmp_path / "a.txt", most=4).characters == 4
    with pytest.raises(TextgenError, match="the limit is"):
        load_corpus(tmp_path / "a.txt", most=3)


def test_words_split_and_join_readably():
    words, text = Tokenizer("word"), 'it\'s "over," the u.s. (ap) said: $3.5 or 10,000 two-way 猫和狗。'
    tokens = words.split(words.prepare(text.upper()))
    assert tokens[:5] == ["it", "'", "s", '"', "over"] and tokens[-4:] == list("猫和狗。")
    assert "".join(words.spaced(tokens)) == text.replace(" 猫", "猫")


def test_news_debris_is_removed():
    dirty = (
        "quot;Go quot; it #39;s \\$5 A amp;B &lt;b&gt;...&lt;/b&gt; one\\two &lt;A "
        'HREF="x/FullQuote"&gt;X.N&lt;/A&gt; end'
    )
    assert remove_markup(dirty + END) == '"Go" it\'s $5 A&B one two end' + END


@given(st.text("ab c\n猫.", min_size=1, max_size=200), st.sampled_from(["char", "word", "whitespace"]))
def test_a_tally_equals_encoding_token_by_token(monkeypatch, text, kind):
    monkeypatch.setattr(tokenizer, "_PIECE", 50)
    text, split = " ".join([text[i : i + 20] for i in range(0, len(text), 20)]), Tokenizer(kind)
    tally, tokens = Tally(text, split), split.split(text)
    vocabulary = tally.vocabulary(9, 2)
    common = sorted({t for t in tokens if tokens.count(t) >= 2}, key=lambda t: (-tokens.count(t), t))
    assert vocabulary.tokens == ["<unk>", "<pad>", "<bos>", "<eos>", *common[:5]]
    assert tally.ids(vocabulary).tolist() == vocabulary.encode(tokens).tolist()
    assert Vocabulary.parse(vocabulary.to_bytes().decode()).tokens == vocabulary.tokens
    assert tokenizer.lines_as_documents(text) == "".join(
        s.strip() + END for s in text.split("\n") if s.strip()
    )


def test_a_literal_unk_is_the_unknown_token():
    assert load_corpus(Text("a <unk> b"), {"tokens": "whitespace"}).train.tolist() == [4, UNK, 5]


def test_repeated_documents_stay_on_one_side_and_none_is_lost():
    text = tokenizer.lines_as_documents(STORY * 2)
    train, held = (part.split(END)[:-1] for part in splits.hold_out(text, Tokenizer(documents=True)))
    assert sorted(train + held) == sorted(text.split(END)[:-1])
    assert not set(train) & set(held) and 0.08 < len(held) / 1400 < 0.12


def test_held_out_text_is_spread_out_and_kept_from_the_vocabulary():
    corpus = load_corpus(Text(" ".join(f"w{i}" for i in range(10_000))), {"tokens": "whitespace"})
    held = np.setdiff1d(np.arange(10_000), [int(word[1:]) for word in corpus.vocabulary.tokens[4:]])
    assert set(corpus.held_out["valid"]) == {UNK} and 900 < len(held) < 1100
    assert held.min() < 4000 and held.max() > 6000


def test_a_vocabulary_file_is_written_and_is_never_reused_silently(tmp_path):
    file, words = tmp_path / "vocab.txt", {"tokens": "whitespace"}
    first = load_corpus(Text("a b b"), words, vocab_file=file)
    second = load_corpus(Text("a a c"), words, vocab_file=file)
    assert first.vocabulary.tokens == second.vocabulary.tokens == file.read_text().split()
    notes = " ".join(map(str, second.notes))
    assert "comes from vocab.txt" in notes and "33% of the training tokens" in notes


def test_the_sample_files(data):
    def sample(name):
        return files.read_files([data / "samples" / name], Reading())

    assert not {"\ufeff", "\r"} & set(sample("alice-bom-crlf.txt").text)
    japanese = (data / "samples/bocchan-shift-jis.txt").read_bytes().decode("cp932")
    assert sample("bocchan-shift-jis.txt").text == japanese.replace("\r\n", "\n")
    assert len(sample("mars-utf16.txt").text) == 201_215
    assert len(documents(sample("ag-news-no-header.csv"))) == 7600
    corpus = load_corpus(data / "samples/segmented-sentences.txt", {"tokens": "whitespace", "lines": True})
    assert (corpus.summary()["documents"], np.sum(corpus.train != EOS)) == (5, 62)


def test_the_named_corpora_have_their_published_splits(data):
    assert load_corpus("ptb").summary()["splits"] == {"train": 929_589, "valid": 73_760, "test": 82_430}
    assert len(load_corpus("shakespeare").held_out["valid"]) == 111_540
    model = random_model(kind="whitespace", documents=True, scale=1)
    assert perplexity(model, file=data / "ptb/ptb.test.txt")[0].tokens == 82_429  # but the last end marker
