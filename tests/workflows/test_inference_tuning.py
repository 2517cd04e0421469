"""The default mode includes only optimizations that preserve the validation scores."""

import pytest

from nmt import Translator
from nmt.config.generated import TOKENIZER_FILE
from nmt.data import InMemoryCorpus
from nmt.inputs import get_text
from nmt.storage.model_directory import save_weights
from nmt.workflows.inference_tuning import select_inference_profile

VALIDATION_CORPUS = InMemoryCorpus.from_pairs([("The dog sees a cat.", "Der Hund sieht eine Katze.")])


@pytest.mark.parametrize(
    ("lowers_bleu", "expected"),
    [(lambda mode: "int8" in mode, "pruning"), (lambda mode: mode != "exact", "exact")],
    ids=["int8", "all"],
)
def test_an_optimization_that_lowers_bleu_is_not_selected(
    dictionary_translator, tmp_path, monkeypatch, lowers_bleu, expected
):
    tokenizer, translate = dictionary_translator.tokenizer, Translator.translate
    (tmp_path / TOKENIZER_FILE).write_bytes(tokenizer.model)
    save_weights(tmp_path, dictionary_translator.model, tokenizer, dictionary_translator.metadata, {})

    def translate_with_errors(self, lines, **options):
        reversed_lines = [get_text(line)[::-1] for line in lines]
        return translate(self, reversed_lines if lowers_bleu(options["mode"]) else lines, **options)

    monkeypatch.setattr(Translator, "translate", translate_with_errors)
    assert select_inference_profile(tmp_path, VALIDATION_CORPUS).mode == expected
    assert Translator.load(tmp_path, "cpu").resolve_decoding_config().mode == expected
