"""The shipped models, and the shape of the package."""

import ast
import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

import textgen
from textgen.inference import texts
from textgen.models.catalog import shipped_sets

PACKAGE = Path(textgen.__file__).parent
EXAMPLES = json.loads((PACKAGE / "ui/static/examples.json").read_bytes())
MEBIBYTES = {"ag-news": 24, "tang-poems": 10, "shakespeare": 6, "quatrains": 9.5}
LAYERS = [
    "messages",
    "settings",
    "storage",
    "data",
    "models",
    "fast",
    "inference",
    "training",
    "api",
    "plots",
    "lab",
    "service",
    "ui",
    "cli",
]


@pytest.mark.parametrize("name", MEBIBYTES)
def test_a_set_is_a_fair_race_within_its_size(shipped, name):
    models, sizes = shipped(name), [path.stat().st_size for path in shipped_sets()[name]]
    assert [model.cell for model in models] == ["rnn", "lstm", "gru"]
    assert len({model.record["results"]["tokens_seen"] for model in models}) == 1
    assert max(sizes) < 10**7 and sum(sizes) < MEBIBYTES[name] * 2**20


@pytest.mark.parametrize("name", MEBIBYTES)
def test_each_model_ranks_a_real_sentence_above_scrambled_text_and_gibberish(shipped, name):
    models, (real, scrambled, _) = shipped(name), EXAMPLES[name]["texts"]
    best = textgen.perplexity(models, real)
    for worse in (scrambled, "xqzt vbnm kjhw pqpq zzkr", "qqqqqqqqqqqqqqqqqqqq", "😀🙃😀"):
        assert all(
            a.bits_per_char < b.bits_per_char
            for a, b in zip(best, textgen.perplexity(models, worse), strict=True)
        )
    assert not any(
        text.unknown
        for prompt in EXAMPLES[name]["prompts"]
        for text in textgen.generate(models, prompt, length=1, plain=True)
    )


def test_news_models_clean_what_they_score():
    clean, dirty = (
        textgen.perplexity("ag-news/gru", text)[0].loss for text in ("It's $5", "It #39;s &lt;b&gt;\\$5")
    )
    assert clean == dirty


@pytest.mark.parametrize("name", ["tang-poems", "shakespeare", "quatrains"])
def test_the_recorded_figure_is_what_the_stored_weights_score(name, data):
    from textgen.inference.scoring import token_losses

    [model] = textgen.load(f"{name}/lstm")
    held_out = textgen.load_corpus(name, like=(model.tokenizer, model.vocabulary)).held_out["valid"]
    assert token_losses(model.network, held_out).mean() == pytest.approx(
        model.record["results"]["valid_loss"], abs=1e-4
    )


def test_the_news_lstm_knows_case_and_spelling(shipped):
    model = shipped("ag-news")[1]
    real = "Hewlett-Packard said on Tuesday that its quarterly profit rose."
    typos = [
        real.lower(),
        *(real.replace(*pair) for pair in (("terly", "trly"), ("ues", "eus"), ("fit", "fti"))),
    ]
    best, *worse = textgen.perplexity(model, "\n".join([real, *typos]), each=True)
    assert all(score.unknown == 0 and score.perplexity > best.perplexity for score in worse)


def test_the_news_lstm_needs_under_1_44_bits_a_character(shipped, data):
    with (data / "ag-news/test.csv").open(encoding="utf-8") as file:
        articles = [row["text"] for row in csv.DictReader(file)][-1500:]
    assert textgen.perplexity(shipped("ag-news")[1], "\n".join(articles))[0].bits_per_char < 1.44


def test_the_quatrain_lstm_keeps_form_and_rhyme_also_in_an_acrostic(shipped):
    model = shipped("quatrains")[1]
    form, rhyme = texts.form_and_rhyme(
        textgen.generate(model, length=15_000, seed=0, finish=True)[0].documents
    )
    assert form >= 0.97 and rhyme >= 0.9 * 0.741
    poems = textgen.generate(model, acrostic="春江花月，我爱北京", seed=0)[0].documents
    assert [line[0] for poem in poems for line in texts.verse_lines(poem)] == list("春江花月我爱北京")
    assert len(poems) == 2 and texts.form_and_rhyme(poems)[0] == 1


def test_imports_point_one_way():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())) if layer in LAYERS else ():
            names = (
                [node.module]
                if isinstance(node, ast.ImportFrom)
                else [a.name for a in node.names]
                if isinstance(node, ast.Import)
                else []
            )
            for top, _, rest in (name.partition(".") for name in names):
                assert top != "gradio" or layer == "ui", path
                if top == "textgen" and rest:
                    assert LAYERS.index(rest.partition(".")[0]) <= LAYERS.index(layer), path


def test_the_core_needs_only_torch_numpy_regex_tqdm_and_safetensors():
    program = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys('gradio plotly datasets pyarrow chardet platformdirs'.split()))\n"
        "sys.modules.update(dict.fromkeys('onnx onnxruntime xxhash filelock'.split()))\n"
        "import textgen\n"
        "print(textgen.generate(textgen.train('python-docs', steps=2).models, length=5)[0].tokens)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "5\n"
