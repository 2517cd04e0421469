import os
from pathlib import Path

import pytest

os.environ["OMP_NUM_THREADS"] = "1"  # tiny models gain nothing from threads, and test workers share the cores

CORPORA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def _use_temporary_cache_directory(tmp_path_factory):
    os.environ["NMT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("NMT_CACHE_GB", None)


@pytest.fixture(scope="session")
def corpora_directory():
    """The directory of real corpora, which is not part of the repository."""
    if not CORPORA_DIRECTORY.is_dir():
        pytest.skip(f"{CORPORA_DIRECTORY} does not exist")
    return CORPORA_DIRECTORY


@pytest.fixture(scope="session")
def training_result(tmp_path_factory):
    """The result of a short run on the embedded sample. To assert on output words, use `dictionary_translator`."""
    import nmt
    from tests.model_factories import build_tiny_model_settings

    settings = {
        "output": tmp_path_factory.mktemp("trained"),
        "model": build_tiny_model_settings("transformer", {"dropout": 0}, dim=48, layers=1),
        "training": {
            "steps": 300,
            "batch_tokens": 500,
            "learning_rate": 0.01,
            "validations": 3,
            "device": "cpu",
        },
    }
    return nmt.train("transformer", settings)


@pytest.fixture(scope="session")
def dictionary_translator():
    """A translator with constructed weights: it translates the words of a fixed dictionary, and copies all others."""
    from tests.dictionary_model import build_dictionary_translator

    return build_dictionary_translator()


@pytest.fixture
def short_run_overrides(tmp_path):
    """Config overrides for a 20-step run of a tiny model, on a 60-line corpus in `tmp_path`."""
    from nmt.io.files import get_bundled_path

    for lang in ("en", "de"):
        lines = (get_bundled_path("data") / f"train.{lang}").read_bytes().splitlines(keepends=True)
        (tmp_path / f"train.{lang}").write_bytes(b"".join(lines[:60]))
    return {
        "output": str(tmp_path / "run"),
        "data.source_lang": "en",
        "data.target_lang": "de",
        "data.train": str(tmp_path / "train"),
        "model.dim": 16,
        "model.encoder.layers": 1,
        "model.decoder.layers": 1,
        "search.max_length_ratio": 0,
        "training.steps": 20,
        "training.batch_tokens": 200,
        "training.validations": 4,
        "training.device": "cpu",
    }


@pytest.fixture
def patch_validation_scores(monkeypatch):
    """Return a function that makes successive validations return its `scores`, without translating."""

    def patch_scores(scores):
        remaining_scores = iter(scores)

        def evaluate_weights(validator, weights):
            validator.translator.model.load_state_dict(weights)  # the training loop saves this model
            return next(remaining_scores)

        monkeypatch.setattr("nmt.training.validation.Validator.evaluate_weights", evaluate_weights)

    return patch_scores
