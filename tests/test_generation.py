"""Where a text ends, acrostics, subword prompts, crowds, and what is measured in a text."""

import asyncio
import json
import random
import runpy
from contextlib import aclosing
from pathlib import Path

import pytest
import torch

import textgen
from tests.helpers import STORY, random_model
from textgen import Text, TextgenError
from textgen.data.vocabulary import EOS
from textgen.inference import generation, texts
from textgen.service.crowd import Crowd
from textgen.settings import Sampling


@pytest.fixture(scope="module")
def subwords():
    text = STORY.replace("barn", "Barnstaple").replace("hill", "山丘")
    return textgen.train(Text(text), tokens="subword", lines=True, cells="gru", steps=120, hidden=32).models[
        0
    ]


def test_a_text_can_end_where_a_document_does(trained):
    [whole] = textgen.generate(trained / "gru", seed=1, length=200)
    ends = [i + 1 for i, token in enumerate(whole.ids) if token == EOS]
    [first] = textgen.generate(trained / "gru", seed=1, until_end=True)
    [finished] = textgen.generate(trained / "gru", seed=1, length=ends[1] + 1, finish=True)
    assert (first.ids, first.text) == (whole.ids[: ends[0]], whole.documents[0])
    assert (finished.ids, finished.documents) == (whole.ids[: ends[2]], whole.documents[:3])


@pytest.mark.parametrize("words", ["abc.", "abc\n", "abc"])
def test_without_documents_it_ends_with_a_sentence_or_a_line_or_gives_up(words):
    model = random_model(words=words, scale=0)
    model.network.output.bias[EOS] = -50
    [text] = textgen.generate(model, seed=0, length=10, until_end=True)
    if words == "abc":
        assert text.tokens == 10 + generation.PATIENCE
    else:
        assert text.text[9:].index(words[-1]) == len(text.text) - 10


def test_an_acrostic_begins_each_line_and_names_an_unknown_character(shipped):
    for text in textgen.generate(shipped("shakespeare"), "ROMEO:\n", acrostic="LOVE", seed=1):
        assert [line[0] for line in text.text.splitlines()] == list("LOVE")
    with pytest.raises(TextgenError, match="never seen 猫 😀"):
        textgen.generate(shipped("shakespeare"), acrostic="A猫😀")
    with pytest.raises(TextgenError, match="line by line"):
        textgen.generate(random_model(), acrostic="ab")


def test_a_list_takes_an_acrostic_and_its_new_entries_are_told_from_copies():
    pick = random.Random(0).choice
    names = sorted({pick("bdkm") + pick("aeiou") + pick("lnrs") for _ in range(60)})
    trained = textgen.train(Text("\n".join(names)), lines=True, cells="gru", steps=40, hidden=16)
    [model], corpus = trained.models, textgen.load_corpus(Text("\n".join(names)), {"lines": True})
    assert [name[0] for name in textgen.generate(model, acrostic="KB d", seed=0)[0].documents] == list("kbd")
    written = [*textgen.generate(model, seed=0, finish=True)[0].documents, names[0][1:], names[0], names[-1]]
    assert texts.new_documents(model, written, corpus) == [name not in names for name in written]
    assert texts.is_list(model) and not texts.is_list(random_model())


@pytest.mark.parametrize(
    ("prompt", "rest"),
    [
        ("by the Barnst", "aple."),
        ("by the riv", "er."),
        ("by the 山", "丘."),
        ("by the river", "."),
        ("by ", "the "),
    ],
)
def test_a_subword_prompt_may_end_inside_a_word_or_in_a_space(subwords, prompt, rest):
    prompt = "The cat saw a dog " + prompt
    assert textgen.generate(subwords, prompt, temperature=0, length=4)[0].text.startswith(rest)
    assert textgen.beam(subwords, prompt)[0].text.startswith(rest)
    assert rest.startswith(generation.next_tokens(subwords, prompt, Sampling())[0][1])


def test_a_subword_model_knows_every_character_and_never_prints_half_of_one(subwords, tmp_path):
    subwords.save(path := tmp_path / "gru.safetensors")
    [score] = textgen.perplexity(path, "Zoë 😀")
    assert (score.unknown, score.characters) == (0, 5)
    stream = textgen.stream(path, "😀", temperature=50, length=600, seed=0)
    assert "".join(stream) == stream.text and stream.tokens == 600 and "" in stream.pieces
    assert "\ufffd" not in stream.text and "<0x" not in stream.text


def test_streams_join_and_leave_a_crowd_and_get_the_texts_of_their_seeds(shipped):
    models, crowd = shipped("tang-poems"), Crowd()

    def settings(seed):
        return Sampling(0.7 + seed / 50, top_k=5 * (seed % 5 == 0), length=20 + 7 * seed, seed=seed)

    async def visitor(seed):
        await asyncio.sleep(seed / 500)
        written = [crowd.start(model, "春", settings(seed)) for model in models]
        async with aclosing(crowd.follow(written)) as looks:
            async for _ in looks:
                if seed == 3:
                    break
        return [text.text for text in written]

    async def everybody():
        return await asyncio.gather(*map(visitor, range(12)))

    for seed, together in enumerate(asyncio.run(everybody())):
        alone = textgen.generate(models, "春", **vars(settings(seed)))
        assert seed == 3 or together == [text.text for text in alone]
    assert crowd.busy == 0
    crowd.close()


def test_a_model_that_overflows_fails_its_own_visitor_alone():
    broken, sound, crowd = random_model(), random_model(), Crowd()
    broken.network.output.bias[5] = torch.inf

    async def visitor(model):
        written = [crowd.start(model, "", Sampling())]
        return [written[0].tokens async for _ in crowd.follow(written)][-1]

    async def both():
        return await asyncio.gather(visitor(broken), visitor(sound), return_exceptions=True)

    error, tokens = asyncio.run(both())
    assert "overflow" in str(error) and tokens == 100


def test_form_and_rhyme():
    rhyming, plain = (
        "山中一夜雨，门外几枝花。客去无人问，春来到我家。",
        "山中一夜雨，门外几枝花。客去无人问，春来到我门。",
    )
    assert texts.rhyme_marks(texts.verse_lines(rhyming)) == [False, True, False, True]
    assert texts.form_and_rhyme([rhyming, plain, rhyming.replace("家", "花"), rhyming[1:]]) == (0.75, 0.25)


def test_the_corpus_script_keeps_distinct_whole_quatrains(tmp_path):
    whole = ["山中一夜雨，門外幾枝花。", "客去無人問，春來到我家。"]
    poems = [
        whole,
        whole,
        whole[:1],
        whole * 2,
        [whole[0], whole[1].replace("家", "□")],
        [whole[0], "客去，春來。"],
    ]
    (tmp_path / "全唐诗").mkdir()
    (tmp_path / "全唐诗/poet.song.0.json").write_text(json.dumps([{"paragraphs": poem} for poem in poems]))
    script = runpy.run_path(str(Path(__file__).parent.parent / "scripts/quatrains.py"))
    assert script["quatrains"](tmp_path, lambda text: text.replace("門", "门")) == [
        "".join(whole).replace("門", "门")
    ]
