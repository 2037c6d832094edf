"""What a server stores: restarts, old homes, full disks, shares of the disk, downloads and imports."""

import contextlib
import csv
import io
import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest

from tests.helpers import STORY
from tests.studio import ENDLESS, ended, fetch, file, finish, last, request, stopped, under_way, until
from textgen import TextgenError
from textgen.service import library, limits
from textgen.service.identity import HOST
from textgen.service.studio import Studio
from textgen.settings import Sampling


def restarted(studio):
    studio.close()
    return contextlib.closing(Studio(studio.shelf.root.parent))


def refuse_writes(monkeypatch, reason="No space left on device"):
    def refuse(_):
        raise OSError(28, reason)

    monkeypatch.setattr(os, "fsync", refuse)


def test_a_home_of_version_1_opens_whole_scores_as_it_did_and_resumes(tmp_path):
    home = shutil.copytree(Path(__file__).parent / "stored" / "version-1-home", tmp_path / "old")
    expected = json.loads((home / "expected.json").read_bytes())
    with contextlib.closing(Studio(home)) as studio:
        owner = studio.identities.owner(expected["token"])
        assert {row.id for row in studio.rows(owner)} == {expected[name] for name in expected["scores"]}
        assert [(each.id, len(each.needed_by)) for each in studio.uploads(owner)] == [(expected["upload"], 1)]
        for name, figures in expected["scores"].items():
            scores = last(studio.score(owner, expected[name], expected["text"])).scores
            assert [[each.tokens, pytest.approx(each.loss, abs=1e-4)] for each in scores] == figures
            assert all(cell.history["train"] for cell in studio.view(owner, expected[name]).cells.values())
        assert studio.view(owner, expected["published"]).baselines["5-gram"] == pytest.approx(0.252, abs=1e-3)
        for name in ("stopped_pasted", "stopped_uploaded"):
            before = studio.view(owner, expected[name])
            after = ended(studio, owner, studio.resume_run(owner, expected[name]))
            assert (after.error, after.row.phase) == (None, "finished") and after.step > before.step > 0
            curve = before.cells["gru"].history["train"]["loss"]
            assert after.cells["gru"].history["train"]["loss"][: len(curve)] == curve


def test_everything_survives_a_restart_and_the_list_loads_no_weights(studio, tmp_path, trained, monkeypatch):
    upload = studio.add_upload("a", [("../../a.txt", file(tmp_path, "a.txt", STORY)[1])])
    imported = studio.add_import("a", [("x", trained / "rnn.safetensors")])
    run = under_way(studio, "a", studio.start_run("a", request(upload, steps=900, batch=2, window=4)))
    studio.rename("a", run, " 大\n一点\x1b ")
    with restarted(studio) as again:
        with monkeypatch.context() as cheap:
            cheap.setattr(library, "load_model", None)
            rows = again.rows("a")
        assert [(row.id, row.name, list(row.cells)) for row in rows] == [
            (run, "大 一点", ["gru"]),
            (imported, "x", ["rnn"]),
        ]
        with pytest.raises(TextgenError, match="“大 一点” needs this file"):
            again.delete("a", upload)
        view = ended(again, "a", again.resume_run("a", run))
        assert view.step == 900 and set(view.baselines) == {"1-gram", "5-gram"}
        again.delete("a", upload)


@pytest.mark.parametrize("damage", [b"", b"[]", b'{"kind": "run"', b'{"request": 3}'])
def test_a_damaged_card_does_not_hide_a_run(studio, damage):
    runs = [finish(studio, "a", request()).row.id for _ in range(2)]
    for card in ("item.json", "item.copy.json"):
        (studio.shelf.root / runs[1] / card).write_bytes(damage)
    (studio.shelf.root / runs[0] / "item.json").write_bytes(damage)
    with restarted(studio) as again:
        assert again.view("a", runs[0]).request == request() and again.view(HOST, runs[1]).can_use


@pytest.mark.parametrize("reason", ["No space left on device", "Read-only file system"])
def test_without_a_disk_the_models_stay_usable_and_are_never_dropped(studio, monkeypatch, reason):
    with monkeypatch.context() as full:
        refuse_writes(full, reason)
        first, second = (finish(studio, who, request()) for who in "ab")
        assert reason in " ".join(map(str, first.notes)) and first.error is None
        full.setattr(limits, "LOADED_MB", 0)
        with pytest.raises(TextgenError, match="disk is full"):
            studio.start_run("c", request())
        [text] = last(studio.generate("a", [(first.row.id, Sampling(length=5))], ""))
        assert text.generation.tokens == 5
        assert "gru.safetensors" in zipfile.ZipFile(io.BytesIO(fetch(studio, first.downloads[0]))).namelist()
    with restarted(studio) as again:
        view = again.view("b", second.row.id)
        assert (view.row.phase, view.step, view.request) == ("finished", 3, request())


def test_a_run_stopped_on_a_full_disk_resumes_where_it_was(studio, monkeypatch):
    with monkeypatch.context() as full:
        refuse_writes(full)
        run = under_way(studio, "a", studio.start_run("a", request(steps=ENDLESS)), past=50)
        before = stopped(studio, "a", run)
        with pytest.raises(TextgenError, match="Free some space"):
            studio.resume_run("a", run)
    studio.resume_run("a", run)
    until(lambda: studio.view("a", run).row.phase == "training")
    after = stopped(studio, "a", run)
    times = before.cells["gru"].history["train"]["seconds"]
    assert after.step >= before.step and after.cells["gru"].history["train"]["seconds"][: len(times)] == times


def test_a_visitors_own_oldest_items_go_first_and_the_hosts_never(studio, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DISK_MB", 2)
    monkeypatch.setattr(limits, "DISK_MB_EACH", 1)
    text = file(tmp_path, "a.txt", b"a" * 400_000)

    def add(*owners):
        return [studio.add_upload(owner, [text]) for owner in owners]

    def kept(items):
        return [(studio.shelf.root / item).exists() for item in items]

    items = add(HOST, HOST, HOST, "a", "b", "b", "b")
    assert kept(items) == [True, True, True, True, False, True, True]
    items = items[3:] + add("c", "d")  # the disk is full, and b holds the most
    assert kept(items) == [True, False, False, True, True, True]
    assert kept(items + add("d")) == [True, False, False, True, True, False, True]


def test_nothing_expires_for_epochs_that_have_not_run(studio, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DISK_MB", 3)
    others = [studio.add_upload(who, [file(tmp_path, "a.txt", STORY)]) for who in "bcdefgh"]
    run = studio.start_run("a", request(steps=None, epochs=500, epoch_checkpoints=True, hidden=64))
    stopped(studio, "a", under_way(studio, "a", run))
    assert all((studio.shelf.root / item).exists() for item in others)
    monkeypatch.setattr(limits, "DISK_MB_EACH", 1)
    with pytest.raises(TextgenError, match="a visitor has 1 MB"):
        studio.start_run("a", request(hidden=512))


def test_loaded_models_are_bounded_and_come_back_from_disk(studio, trained, monkeypatch):
    monkeypatch.setattr(limits, "LOADED_MB", 0)
    first, second = (studio.add_import("a", [("x", trained / "rnn.safetensors")]) for _ in range(2))
    loaded = studio.library.models("a", first)
    assert studio.library.models("a", first) == loaded
    studio.library.models("a", second)
    assert studio.library.models("a", first) != loaded


def test_a_run_imports_from_its_one_file_or_from_all_its_downloads_with_its_curves(studio, tmp_path):
    asked = request(cells=["rnn", "gru"], steps=None, epochs=2, batch=64, epoch_checkpoints=True)
    run = finish(studio, "a", asked)
    files = [file(tmp_path, each.name, fetch(studio, each)) for each in run.downloads]
    assert [name for name, _ in files][:5] == [
        "run.zip", "curves.csv", "rnn.safetensors", "gru.safetensors", "epoch-1-gru.safetensors",
    ]  # fmt: skip
    for chosen in (files[:1], files[1:], files[::-1]):
        view = studio.view("b", studio.add_import("b", chosen))
        assert view.cells == run.cells and view.row.tokens_key == run.row.tokens_key
    assert (view.baselines, view.row.name) == (run.baselines, run.row.name)
    assert studio.view("b", studio.add_import("b", files[4:])).step == run.step
    rows = list(csv.DictReader(io.StringIO(files[1][1].read_text("utf-8-sig"))))
    losses = [float(row["loss"]) for row in rows if (row["cell"], row["curve"]) == ("gru", "valid")]
    assert losses == run.cells["gru"].history["valid"]["loss"]


def test_a_shipped_set_has_curves_and_downloads_too(studio, tmp_path):
    view = studio.view("a", "shakespeare")
    assert view.row in studio.rows("a", shipped=True) and view.cells["lstm"].history["valid"]["loss"]
    imported = studio.add_import("a", [file(tmp_path, "run.zip", fetch(studio, view.downloads[0]))])
    again = studio.view("a", imported)
    assert again.cells == view.cells and (again.row.name, again.row.corpus) == ("run.zip", "shakespeare")


def test_bad_imports_are_refused_by_name_and_leave_nothing(studio, tmp_path, trained):
    def zipped(members):
        with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return data.getvalue()

    model = (trained / "gru.safetensors").read_bytes()
    other = finish(studio, "b", request())
    for given, reason in [
        ({"run.zip": zipped({"gru.safetensors": model})[:-30]}, "run.zip is not a whole zip"),
        ({"run.zip": zipped({"gru.safetensors": model[:-9]})}, "gru.safetensors is damaged"),
        ({"run.zip": zipped({f"{n}.txt": "" for n in range(501)})}, "allows 500"),
        ({"vocabulary.txt": "a"}, "no model among"),
        ({"a.safetensors": model, "b.safetensors": fetch(studio, other.downloads[2])}, "two gru models"),
    ]:
        with pytest.raises(TextgenError, match=reason):
            studio.add_import("a", [file(tmp_path, *each) for each in given.items()])
    assert not studio.rows("a")
    odd = {"../../up/gru.safetensors": model, "__MACOSX/._gru": "?", "run.json": '{"baselines": {"a": NaN}}'}
    view = studio.view("a", studio.add_import("a", [file(tmp_path, "run.zip", zipped(odd))]))
    assert list(view.cells) == ["gru"] and not view.baselines
