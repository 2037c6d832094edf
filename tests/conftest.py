import functools
import os
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import textgen
from tests.helpers import STORY

settings.register_profile(
    "quick", max_examples=40, deadline=None, derandomize=True, database=None,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
settings.load_profile("quick")
DATA = os.environ.get("TEXTGEN_DATA")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("onnx") and sys.version_info >= (3, 15):
        pytest.skip("ONNX Runtime has no build for this Python")
    if item.get_closest_marker("fast") and os.environ.get("TEXTGEN_PLAIN"):
        pytest.skip("the fast paths are off")


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TEXTGEN_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="session")
def data():
    if not DATA:
        pytest.skip("set TEXTGEN_DATA to a folder of the named corpora")
    return Path(DATA)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A folder of three small word models of documents."""
    out = tmp_path_factory.mktemp("trained")
    textgen.train(textgen.Text(STORY), out, tokens="word", lines=True, steps=60, hidden=24, embedding=12)
    return out


@pytest.fixture
def studio(tmp_path):
    from textgen.service.studio import Studio

    yield (studio := Studio(tmp_path / "studio"))
    studio.close()


@pytest.fixture(scope="session")
def shipped():
    """Loads each shipped set once. Do not change what it gives."""
    return functools.cache(textgen.load)
