import pytest

from nmt.data import Example, InMemoryCorpus, TokenizedCorpus
from nmt.inputs import SENTENCE_INPUT, CharacterInput, SentenceWithContextInput
from nmt.inputs.encoder_input import get_token_ids
from nmt.tokenization import SentencePieceTokenizer, TokenizerConfig

LANGUAGE_IDS = {"en": 10, "de": 11, "fr": 12}


class PrefixTokenizer(SentencePieceTokenizer):
    def get_source_prefix(self, source_lang, target_lang):
        return [LANGUAGE_IDS[source_lang], LANGUAGE_IDS[target_lang]]

    def get_target_prefix(self, source_lang, target_lang):
        return [LANGUAGE_IDS[target_lang]]


@pytest.mark.parametrize("input_type", [SENTENCE_INPUT, SentenceWithContextInput(1), CharacterInput()], ids=repr)
def test_each_example_gets_the_prefixes_of_its_language_pair(input_type):
    tokenizer = PrefixTokenizer(SentencePieceTokenizer.train(["a dog", "ein Hund"], TokenizerConfig()).model)
    source_ids, target_ids = tokenizer.encode(["a dog", "ein Hund"])
    # Both corpora have the same fingerprint, so only their languages distinguish the cache entries.
    for target_langs in (["de", "de", "fr", "de"], ["de", "fr", "fr", "de"]):
        examples = [Example("a dog", "ein Hund", "en", lang) for lang in target_langs]
        corpus = TokenizedCorpus(InMemoryCorpus(examples), tokenizer, input_type)
        sources, targets = corpus[corpus.read_block_entries(corpus.block_offsets[0])]
        for lang, source, target in zip(target_langs, sources, targets, strict=True):
            assert list(get_token_ids(source)) == [LANGUAGE_IDS["en"], LANGUAGE_IDS[lang], *source_ids]
            assert target.tolist() == [LANGUAGE_IDS[lang], *target_ids]


def test_a_target_language_with_several_tags_gets_no_source_prefix(monkeypatch):
    tokenizer = PrefixTokenizer(SentencePieceTokenizer.train(["a dog"], TokenizerConfig()).model)
    tokenizer.language_tags = [">>cmn_Hans<<", ">>cmn_Hant<<"]
    monkeypatch.setattr(tokenizer, "find_language_tags", lambda lang: tokenizer.language_tags)
    corpus = TokenizedCorpus(InMemoryCorpus([Example("a dog", "a dog", "en", "de")]), tokenizer)
    (source,), _ = corpus[corpus.read_block_entries(corpus.block_offsets[0])]
    assert [source.tolist()] == tokenizer.encode(["a dog"])


def test_training_examples_carry_the_metadata_of_their_corpus(write_file, load_data_splits):
    write_file("a.tsv", "en\tde\tdoc\na\tA\tfirst\n")
    write_file("b.tsv", "b\tB\n")
    train = load_data_splits({"path": "a.tsv", "weight": 2}, valid="a.tsv", replay="b.tsv").train
    assert list(train) == [
        Example("a", "A", "en", "de", weight=2, document_id="first"),
        Example("b", "B", "en", "de", corpus_index=1),
    ]
