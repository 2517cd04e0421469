"""The document context of examples."""

from itertools import islice

from nmt.config import parse_config
from nmt.data import DataConfig, TokenizedCorpus, load_splits, train_tokenizer
from nmt.data.batch_sampler import TokenBatchSampler
from nmt.inputs import SentenceWithContextInput
from nmt.tokenization import TokenizerConfig
from tests.data.helpers import set_block_size

INPUT_TYPE = SentenceWithContextInput(2)


def load_context_splits(train, **keys):
    return load_splits(
        parse_config(DataConfig, {"source_lang": "en", "target_lang": "de", "train": train} | keys), INPUT_TYPE
    )


def join_contexts(examples):
    return [" ".join([*example.context, example.source]) for example in examples]


def test_context_ends_at_a_document_boundary_a_blank_line_and_a_corpus_boundary(write_file):
    write_file("a.en", "a\nb\nc\nd\ne\n\nf\ng\n")
    write_file("a.de", "A\nB\nC\nD\nE\n\nF\nG\n")
    write_file("a.doc", "1\n1\n1\n1\n2\n2\n2\n1\n")
    write_file("b.tsv", "en\tde\tarticle\nh\tH\t1\ni\tI\t1\nj\tJ\t\nk\tK\t\n")
    locations = ["a", {"path": "b.tsv", "documents": "article"}]
    splits = load_context_splits(locations, valid=locations)
    assert join_contexts(splits.train) == ["a", "a b", "a b c", "b c d", "e", "f", "g", "h", "h i", "j", "k"]
    assert join_contexts(example for example in splits.valid if example.source) == join_contexts(splits.train)


def test_duplicates_require_equal_context_and_dropped_pairs_remain_in_the_context(write_file):
    write_file("a.en", "a\nit\nb\nit\na\nit\nz\n")
    write_file("a.de", "A\nes\nB\nes\nA\nes\nZ\n")
    write_file("a.doc", "1\n1\n2\n2\n3\n3\n3\n")
    train = load_context_splits("a", valid="a").train
    assert join_contexts(train) == ["a", "a it", "b", "b it", "a it z"]
    write_file("a.doc", "1\n1\n2\n2\n3\n3\n4\n")
    assert load_context_splits("a", valid="a").train.get_fingerprint() != train.get_fingerprint()


def test_held_out_documents_and_batches_keep_their_context(write_file, monkeypatch):
    set_block_size(monkeypatch, 7)
    write_file("a.tsv", "en\tde\tdoc\n" + "".join(f"é {index}\tde {index}\t{index // 3}\n" for index in range(120)))
    for _ in "first", "cached":
        splits = load_context_splits({"path": "a.tsv", "documents": "doc"})
        assert [len(source.context) for source in splits.valid.source_texts] == [0, 1, 2] * 2
        assert all(type(example.context) is tuple for example in splits.test)
    tokenizer = train_tokenizer(splits.train, TokenizerConfig())
    for max_bytes in 0, 10**7:
        monkeypatch.setattr("nmt.data.tokenized_corpus.MAX_IN_MEMORY_BYTES", max_bytes)
        sampler = TokenBatchSampler(corpus := TokenizedCorpus(splits.train, tokenizer, INPUT_TYPE), 50, 256, seed=1)
        sources = [
            source
            for entries in islice(sampler.iterate_batches(0), 2 * sampler.batches_per_epoch)
            for source in corpus[entries][0]
        ]
        decoded_sources = [" ".join(map(tokenizer.decode, [*source.context, source.token_ids])) for source in sources]
        assert sorted(decoded_sources) == sorted(2 * join_contexts(splits.train))


def test_a_corpus_without_document_ids_logs_a_warning(write_file, caplog):
    write_file("a.tsv", "a\tA\nb\tB\n")
    assert join_contexts(load_context_splits("a.tsv", valid="a.tsv").train) == ["a", "b"]
    assert "no pair of data.train has any" in caplog.text
