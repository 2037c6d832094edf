"""Records, workbooks, archives and folders as people have them, and files that stand for too much."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import tracemalloc
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import PARAGRAPH
from tests.test_reading import ROWS, as_csv, documents, read
from textgen import TextgenError, load_corpus
from textgen.data import files
from textgen.data.tables import AmbiguousColumn
from textgen.settings import Reading

A, B, C = "the ferry left at nine", "nobody waved from the pier", "gulls followed it a while"
VERSE = [["山路入云深，溪声到客心。", "日斜人未返，松下有鸣禽。"], ["江上数峰青，孤舟傍晚亭。"]]
FRENCH = "Le café où nous étions hier était fermé, c’est dommage pour les élèves.\n"


def zipped(members, method=zipfile.ZIP_DEFLATED):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


def tarred(members):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w:gz") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content.encode())
            archive.addfile(entry, io.BytesIO(content.encode()))
    return out.getvalue()


def workbook(**sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(out)
    return out.getvalue()


def parquet(table, **options):
    pyarrow.parquet.write_table(table, out := io.BytesIO(), **options)
    return out.getvalue()


def ipc(table, layout=pyarrow.ipc.new_stream, compression=None):
    options = pyarrow.ipc.IpcWriteOptions(compression=compression)
    with layout(out := io.BytesIO(), table.schema, options=options) as writer:
        writer.write(table)
    return out.getvalue()


def folder_of(folder, members):
    for name, content in members.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.mark.parametrize(("text", "encoding"), [(PARAGRAPH, "utf-8"), (PARAGRAPH, "gbk"), (FRENCH, "utf-8")])
def test_a_stray_byte_is_refused_until_the_encoding_is_named(text, encoding, tmp_path):
    content = text.encode(encoding) + b"\xff" + text.encode(encoding)
    with pytest.raises(TextgenError, match="unclear"):
        read(tmp_path / "a.txt", content)
    source = read(tmp_path / "a.txt", content, encoding=encoding)
    assert source.text == f"{text}\ufffd{text}" and "places: 1" in str(source.notes[0])


def test_a_cut_character_is_unclear_and_a_wrong_encoding_is_refused(tmp_path):
    with pytest.raises(TextgenError, match="unclear"):
        read(tmp_path / "a.txt", PARAGRAPH.strip().encode()[:-1])
    with pytest.raises(TextgenError, match="not in utf-8"):
        read(tmp_path / "a.txt", PARAGRAPH.encode("gbk"), encoding="utf-8")
    recipe = "Stir in ½ cup of the milk and wait… then add the rest of the flour to the bowl.\n" * 3
    assert read(tmp_path / "a.txt", recipe.encode("cp1252")).text == recipe


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([["text"], [f"{A}\n{B}, {C}\n"], [f'"{C}"\n{A}']], [f"{A}\n{B}, {C}", f'"{C}"\n{A}']),
        ([["haiku"], [f"{A},\n{B}"], [f"{C};\n{A}"]], [f"{A},\n{B}", f"{C};\n{A}"]),
        ([["Name"], ["Ada"], ["Bram"]], ["Ada", "Bram"]),
        ([["Ada"], ["Bram"]], ["Ada", "Bram"]),
        ([["ham", "Ok"], ["spam", A], ["ham", B]], ["Ok", A, B]),
        ([["When", "Which of these, if any, did you see on the way?", "Tale"], ["3/1/2020", "no", A]], [A]),
        ([["Act", "Speaker", "Says"], [1, "Old Sailor", A], [1, "Harbourmaster", B]], [A, B]),
        ([["key", "link", "verse"], ["9f8e" * 9, "https://example.org/a/long/way/down", A]], [A]),
        ([["", "0", "1"], [0, "x", A], [1, "y", B]], [A, B]),
        ([["", "Who", ""], ["n", "by", "remark"], [1, "Ann", A], [2, "Bo", B]], [A, B]),
        ([["raw_speaker", "spoken_words"], ["Ann", A], ["Bo", B]], [A, B]),
        ([["Q1", "Q2"], [5, "yes"], [4, "no"]], ["yes", "no"]),
        ([["day", "note"], ["2 March 2020", A], ["Tue, 3 Mar 2020 9:00 PM", B]], [A, B]),
        ([["smiles"], ["C1CCCCC1C(=O)OCC2CC2"], ["CC(=O)OC1=CC=CC=C1C(=O)O"]], None),
    ],
)
def test_csv_and_excel_tables(rows, expected, tmp_path):
    expected = expected or [row[0] for row in rows[1:]]
    assert documents(read(tmp_path / "t.csv", as_csv(rows))) == expected
    assert documents(read(tmp_path / "t.xlsx", workbook(one=rows))) == expected


@pytest.mark.parametrize("label", ["2024", "What did you see, and what happened to you after\nthat?", "b"])
def test_a_named_column_is_always_found(label, tmp_path):
    rows = [["A survey"], ["Do you agree to take part in this survey of ours?", "7", label], [A, 1, B]]
    assert documents(read(tmp_path / "t.csv", as_csv(rows), column=label.upper())) == [B]


def test_sentences_with_a_comma_each_are_not_two_columns(tmp_path):
    lines = [f"Well, {A}", f"Sadly, {B}", f"Later, {C}"]
    assert documents(read(tmp_path / "t.csv", "\n".join(lines))) == lines
    assert documents(read(tmp_path / "t.csv", f"1, {A}\n2, {B}\n")) == [A, B]


def test_a_workbook_gives_its_main_sheet_and_names_it(tmp_path):
    content = workbook(
        About=[["remark"], ["made for the class"]], Poems=[[], ["n", "text"], [1, A], [2, 1984]]
    )
    source = read(tmp_path / "t.xlsx", content)
    assert documents(source) == [A, "1984"] and "[Poems]" in str(source.notes[0])
    assert documents(read(tmp_path / "t.xlsx", content, column="remark")) == ["made for the class"]


def test_a_column_makes_a_table_of_a_text_file_only_on_request(tmp_path):
    (path := tmp_path / "a.txt").write_text(f"id,line\n1,{A}\n")
    asked, unasked = (
        files.read_files([path], Reading(column="line"), txt_as_table=on) for on in (True, False)
    )
    assert (asked.rows(), asked.table) == ([A], True)
    assert (unasked.text, unasked.table, unasked.rows()) == (path.read_text(), False, ["id,line", f"1,{A}"])


def message(text):
    parts = [{"type": "plain", "text": A}]
    return {"id": 1, "date": "2020-03-01T09:00:00", "from": "Ann Lee", "text": text, "text_entities": parts}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (
            {"name": "Us", "messages": [message(A), message(["see ", {"text": "this"}, "!"]), message("")]},
            [A, "see this!"],
        ),
        ({"messages": [message([{"type": "bold", "text": B}]), message(C)]}, [B, C]),
        (
            [{"id": "x1", "conversations": [{"from": "human", "value": A}, {"from": "gpt", "value": B}]}],
            [A, B],
        ),
        (
            [{"title": "送友人归山中旧居兼寄诸弟", "paragraphs": p} for p in VERSE],
            ["\n".join(p) for p in VERSE],
        ),
        ([{"chapter": "国风", "content": p} for p in VERSE], ["\n".join(p) for p in VERSE]),
        ({"content": [{"title": "卷一", "content": [{"para": VERSE[0]}]}]}, ["\n".join(VERSE[0])]),
        ({"about": "A list of some towns that lie along the coast.", "towns": ["Ayr"] * 20}, ["Ayr"] * 20),
        ({"line": {"0": A, "1": B}, "year": {"0": 1, "1": 2}}, [A, B]),
        ({title: {"by": "Ann", "verse": A} for title in ("Dawn", "Noon", "Dusk")}, [A] * 3),
        ({"data": [{"paragraphs": [{"context": A + B, "answers": [{"text": "nine"}]}]}]}, [A + B]),
        ([{"tree": {"root": None, "1f0-9a": {"parts": [A]}, "7c2-4b": {"parts": [B]}}}], [A, B]),
        ([A, B], [A, B]),
        ([[A, B], [C]], [f"{A}\n{B}", C]),
        ([{"text": "cut \ud83d"}, {"Text": 42}, {"text": None}, {"text": float("nan")}], ["cut", "42"]),
    ],
)
def test_nested_json(value, expected, tmp_path):
    assert documents(read(tmp_path / "t.json", json.dumps(value, indent=1))) == expected


def test_a_path_is_offered_and_can_be_named_by_its_end(tmp_path):
    content = json.dumps({"pair": {"english": A, "other": B}})
    with pytest.raises(AmbiguousColumn) as question:
        read(tmp_path / "t.jsonl", content)
    assert question.value.columns == ["pair.english", "pair.other"]
    for column in ("pair.other", "OTHER"):
        assert documents(read(tmp_path / "t.jsonl", content, column=column)) == [B]


@given(
    st.recursive(
        st.none() | st.booleans() | st.just("a b"),
        lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["text", "x", "1", ""]), inner),
    )
)
def test_nothing_is_read_as_a_repr(tmp_path, value):
    try:
        assert set(read(tmp_path / "t.json", json.dumps(value), encoding="utf-8").text) <= set("a b\n\0")
    except TextgenError as error:
        assert "column" in str(error)


@pytest.mark.parametrize("kind", [pyarrow.string(), pyarrow.large_string(), pyarrow.string_view()])
def test_parquet_and_both_arrow_layouts(kind, tmp_path):
    chats = [[{"role": "user", "content": row}, {"role": "bot", "content": A}] for row in ROWS]
    table = pyarrow.table({"text": pyarrow.array(ROWS, kind), "chat": chats, "picture": [b"\xff"] * 3})
    delta = {"use_dictionary": False, "column_encoding": {"text": "DELTA_BYTE_ARRAY"}}
    for name, content in [
        ("t.parquet", parquet(table, row_group_size=2)),
        ("t.parquet", parquet(table, **delta)),
        ("t.arrow", ipc(table)),
        ("t.arrow", ipc(table, pyarrow.ipc.new_file, "lz4")),
    ]:
        assert documents(read(tmp_path / name, content)) == ROWS
        assert documents(read(tmp_path / name, content, column="chat.content"))[::2] == ROWS


def test_archives_read_as_what_they_hold(tmp_path):
    table = as_csv([["text"], *([row] for row in ROWS)])
    junk = {"__MACOSX/d/._t.csv": "\0\5", "d/README.md": "About this", "d/LICENSE": "Free"}
    for name, content in [
        ("t.csv.gz", gzip.compress(table.encode())),
        ("t.CSV.BZ2", bz2.compress(table.encode())),
        ("t.csv.xz", lzma.compress(table.encode())),
        (
            "t.zip",
            zipped({"d/t.csv.gz": gzip.compress(table.encode()), "a.png": b"\x89PNG\r\n\x1a\n\0", **junk}),
        ),
        ("t.tar.gz", tarred({"./d/t.csv": table, **junk})),
    ]:
        assert documents(read(tmp_path / name, content)) == ROWS
        with pytest.raises(TextgenError, match="could not be unpacked"):
            read(tmp_path / name, content[: len(content) // 2])


@pytest.mark.parametrize(
    "names",
    [
        ("train.txt", "dev.txt", "test.txt"),
        ("d/wiki.train.raw", "d/wiki.valid.raw", "d/wiki.test.raw"),
        ("Train/acid_test.txt", "validation/1.txt", "test/1.txt"),
    ],
)
def test_files_named_for_splits_are_those_splits(names, tmp_path):
    members = dict(zip([*names, "notes.txt"], [A, B, C, "hello"], strict=True))
    folder = folder_of(tmp_path / "test", members)
    (archive := tmp_path / "training.zip").write_bytes(zipped(members))
    for place in (folder, archive):
        summary = load_corpus(place).summary()
        assert summary["splits"] == {"train": len(A), "valid": len(B), "test": len(C)}
        assert summary["notes"] == ["Left out, as not part of the text: notes.txt."]


def test_songs_about_trains_and_tests_are_only_songs(tmp_path):
    folder_of(tmp_path, {f"{name}.txt": A for name in ("last_train", "acid_test", "a", "b", "c")})
    assert load_corpus(tmp_path).summary()["splits"] == {"train": 5 * len(A) + 4}


def test_an_index_is_left_out_and_a_larger_table_is_not(tmp_path):
    folder_of(tmp_path, {"1.txt": A, "2.txt": B, "index.csv": "title,year\nFerry,1990\nPier,1991\n"})
    source = files.read_files([tmp_path], Reading())
    assert source.text == f"{A}\n{B}" and "index.csv" in str(source.notes[0])
    folder_of(tmp_path, {"index.csv": as_csv([["n", "verse"], *enumerate(ROWS)])})
    assert documents(files.read_files([tmp_path], Reading())) == [A, B, *ROWS]


def test_many_tables_give_one_note_and_the_authors_stay_out(tmp_path):
    poems = json.dumps([{"paragraphs": p} for p in VERSE])
    authors = json.dumps([{"name": "某", "desc": "生平不详，存诗二首。"}])
    folder_of(tmp_path, {"authors.json": authors} | {f"poet.{i}.json": poems for i in range(9)})
    source = files.read_files([tmp_path], Reading())
    assert len(documents(source)) == 18 and len(source.notes) == 2


def repeated(rows):
    """So many rows of one long string, which is stored once."""
    return pyarrow.DictionaryArray.from_arrays([0] * rows, ["many words " * 3000])


VAST = {
    "a.txt.gz": lambda: gzip.compress(b"words " * 5_000_000, 1),
    "a.zip": lambda: zipped({f"{i}.txt": "words " * 100_000 for i in range(50)}),
    "a.tar.gz": lambda: tarred({"a.txt": "words " * 5_000_000}),
    "a.json": lambda: b"[" + b"[]," * 300_000 + b"[]]",
    "a.parquet": lambda: parquet(pyarrow.table({"text": repeated(30_000)}), store_schema=False),
    "lists.parquet": lambda: parquet(
        pyarrow.table({"text": pyarrow.ListArray.from_arrays([0, 30_000], repeated(30_000))})
    ),
    "delta.parquet": lambda: parquet(
        pyarrow.table({"text": repeated(1000).dictionary_decode()}),
        use_dictionary=False,
        column_encoding="DELTA_BYTE_ARRAY",
    ),
    "a.arrow": lambda: ipc(pyarrow.table({"text": repeated(30_000)})),
    "zstd.arrow": lambda: ipc(
        pyarrow.table({"text": repeated(1000).dictionary_decode()}), compression="zstd"
    ),
    "a.xlsx": lambda: workbook(one=[["many words " * 2900]] * 1000),
}


@pytest.mark.parametrize("name", VAST)
def test_reading_stops_at_the_limit(name, tmp_path):
    (path := tmp_path / name).write_bytes(VAST[name]())
    assert path.stat().st_size < 10**6
    tracemalloc.start()
    try:
        with pytest.raises(TextgenError, match="the limit is 1 MB"):
            load_corpus(path, most=10**6)
        assert tracemalloc.get_traced_memory()[1] < 20 * 10**6
    finally:
        tracemalloc.stop()
