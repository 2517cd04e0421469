"""Parallel corpora: configuration, reading, filtering, splitting, tokenization and batching."""

from nmt.data.config import CorpusConfig, DataConfig, get_sample_data_config
from nmt.data.corpus import InMemoryCorpus, ParallelCorpus
from nmt.data.example import Example
from nmt.data.splits import Splits, load_splits
from nmt.data.tokenized_corpus import TokenizedCorpus, train_tokenizer

__all__ = [
    "CorpusConfig",
    "DataConfig",
    "Example",
    "InMemoryCorpus",
    "ParallelCorpus",
    "Splits",
    "TokenizedCorpus",
    "get_sample_data_config",
    "load_splits",
    "train_tokenizer",
]
