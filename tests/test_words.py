"""Every string that the page can show is in both languages."""

import ast
import json
from collections import Counter
from dataclasses import fields
from pathlib import Path
from string import Formatter

import textgen
from textgen.settings import TRAINING_GROUPS, Sampling, Search
from textgen.ui.words import STATIC, Words

PACKAGE = Path(textgen.__file__).parent


def english():
    found = {
        each.metadata["help"] for group in (*TRAINING_GROUPS, Sampling, Search) for each in fields(group)
    }
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            name = isinstance(node, ast.Call) and ast.unparse(node.func).removeprefix("self.")
            if name in ("t", "Message", "TextgenError", "AmbiguousColumn", "NotText") and isinstance(
                node.args[0], ast.Constant
            ):
                found.add(node.args[0].value)
    return found


def test_a_string_stands_in_one_file_only():
    keys = Counter(key for path in (STATIC / "zh").glob("*.json") for key in json.loads(path.read_bytes()))
    assert [key for key, count in keys.items() if count > 1] == []


def blanks(template):
    return {part[1:] for part in Formatter().parse(template) if part[1]}


def test_the_chinese_table_has_every_string_and_no_other_with_the_same_blanks():
    chinese = Words("zh").table
    assert set(chinese) == english()
    assert [key for key, text in chinese.items() if blanks(key) != blanks(text) or key == text] == []
