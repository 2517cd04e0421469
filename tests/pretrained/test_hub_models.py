"""Parity with transformers on a published model. It is skipped if the Hub is unreachable."""

import runpy
from pathlib import Path

import pytest

from nmt.errors import UserError
from nmt.pretrained.repository import HuggingFaceRepository

SOURCES = ["The meeting was moved to Friday.", "Prices rose by 3.5% in 2019.", "Where is the nearest station?"]


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_greedy_translations_match_transformers(name):
    pytest.importorskip("transformers")
    try:
        HuggingFaceRepository(f"hf:{name}").get_file("model.safetensors")
    except UserError as error:
        pytest.skip(str(error))
    script = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "pretrained_parity.py")
    expected = script["translate_with_transformers"](name, SOURCES, ("en", "de"), max_length=12)
    assert script["translate_with_nmt"](name, SOURCES, ("en", "de"), max_length=12) == expected
    assert len(set(expected)) == len(SOURCES)
