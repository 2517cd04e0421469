"""Selection of the lossy optimizations that preserve a model's validation scores."""

import logging
from array import array
from dataclasses import asdict
from itertools import batched, islice
from pathlib import Path
from typing import Any

import numpy as np

from nmt.backends import Shortlist
from nmt.backends.optimizations import InferenceProfile, parse_optimizations
from nmt.backends.shortlist import MIN_COMMON_TOKENS, ROW_PADDING
from nmt.config import parse_config
from nmt.data import DataConfig, InMemoryCorpus, ParallelCorpus
from nmt.data.readers.corpus_reader import CorpusReader
from nmt.evaluation import Scorer, Scores
from nmt.evaluation.scorer import METRIC_NAMES
from nmt.storage.metadata import ModelMetadata
from nmt.storage.model_card import EvaluationRow, describe_evaluation_set
from nmt.storage.model_directory import load_model, save_inference_profile
from nmt.tokenization import Tokenizer
from nmt.translation.results import Translation
from nmt.translation.translator import Translator

logger = logging.getLogger(__name__)

MAX_SCORE_DROP = 0.2  # in BLEU and in chrF; chrF also measures outputs that are too short for BLEU
MODES_BY_SPEED = (
    *("int8+shortlist+pruning", "int8+pruning", "int8+shortlist", "int8"),
    *("shortlist+pruning", "pruning", "shortlist"),
)
MAX_SHORTLIST_PAIRS = 500_000
SHORTLIST_COVERAGE = 0.97  # the fraction of the exact validation translations that a shortlist must allow
MIN_SHORTLIST_SENTENCES = 200  # the number of validation sentences required to measure that coverage
PAIRS_PER_BLOCK = 10_000


def tune_imported_model(model_directory: Path, valid: Any, metadata: ModelMetadata) -> list[EvaluationRow]:
    """Tune on `valid`, a value of `data.valid`, and return the scores of the exact mode and of the selected mode."""
    languages = {"source_lang": metadata.source_lang, "target_lang": metadata.target_lang}
    data_config = parse_config(DataConfig, {**languages, "train": valid, "valid": valid})
    corpus = InMemoryCorpus(list(CorpusReader(data_config, "valid")))
    profile = select_inference_profile(model_directory, corpus)
    description = describe_evaluation_set(data_config, "valid", len(corpus))
    scores_by_mode = {
        trial["mode"]: Scores(**{key: value for key, value in trial.items() if key != "mode"})
        for trial in profile.trials
    }
    modes = dict.fromkeys(["exact", profile.mode])
    return [EvaluationRow(description, metadata.search.beam, mode, scores_by_mode[mode]) for mode in modes]


def select_inference_profile(
    model_directory: Path, valid: InMemoryCorpus, train: ParallelCorpus | None = None, metric: str = "bleu"
) -> InferenceProfile:
    """Save and return the fastest CPU mode whose scores on `valid` are within `MAX_SCORE_DROP` of the exact mode's.

    Pass `train` only if it is the model's entire training data: its shortlist would exclude all other vocabulary.
    """
    model, tokenizer, metadata, _ = load_model(model_directory)
    scorer, trials = Scorer([valid.targets], metadata.target_lang), list[dict[str, Any]]()

    def run_trial(translator: Translator, mode: str) -> list[Translation]:
        translations = translator.translate(valid.source_texts, mode=mode, n_best=1, beam=metadata.search.beam)
        trials.append({"mode": mode, **asdict(scorer.score([translation.text for translation in translations]))})
        return translations

    translator = Translator(model, tokenizer, metadata)
    translations = run_trial(translator, "exact")
    shortlist = _build_shortlist(translator, train, translations) if train else _build_target_side_shortlist(tokenizer)
    translator = Translator(model, tokenizer, metadata, InferenceProfile(shortlist=shortlist))
    exact_config = translator.resolve_decoding_config(mode="exact", n_best=1)
    unavailable_optimizations = translator.generator.find_incompatibilities(exact_config)
    selected_trial = exact_trial = trials[0]
    for mode in (mode for mode in MODES_BY_SPEED if parse_optimizations(mode).isdisjoint(unavailable_optimizations)):
        run_trial(translator, mode)
        if all(exact_trial[key] - trials[-1][key] <= MAX_SCORE_DROP for key in ("bleu", "chrf", metric)):
            selected_trial = trials[-1]
            break
    logger.info(
        f"Selected mode {selected_trial['mode']}: validation {METRIC_NAMES[metric]} {selected_trial[metric]:.2f} "
        f"at beam {metadata.search.beam}, compared with {exact_trial[metric]:.2f} in mode exact."
    )
    profile = InferenceProfile(selected_trial["mode"], shortlist, tuple(trials))
    save_inference_profile(model_directory, profile)
    return profile


def _build_target_side_shortlist(tokenizer: Tokenizer) -> Shortlist | None:
    """Return a shortlist of the target-side ids of `tokenizer`, or None if they exceed 3/4 of the vocabulary."""
    target_ids = tokenizer.get_target_ids()
    if 4 * len(target_ids) > 3 * len(tokenizer):
        return None
    return Shortlist(np.array(target_ids, np.int64), np.full((len(tokenizer), 1), ROW_PADDING, np.int32))


def _build_shortlist(
    translator: Translator, train: ParallelCorpus, translations: list[Translation]
) -> Shortlist | None:
    """Return a shortlist from `train` that covers `translations`, or None if it keeps over half of the vocabulary."""
    tokenizer = translator.tokenizer
    segments = [segment for translation in translations for segment in translation.segments]
    if len(segments) < MIN_SHORTLIST_SENTENCES or len(tokenizer) < 2 * MIN_COMMON_TOKENS:
        return None
    examples = islice(train, 0, None, -(-len(train) // MAX_SHORTLIST_PAIRS))
    sides: tuple[list, list] = [], []
    for block in batched(examples, PAIRS_PER_BLOCK):
        for side, sequences in zip(sides, tokenizer.encode_pairs([example.pair for example in block]), strict=True):
            side += (array("i", token_ids[: translator.metadata.max_length]) for token_ids in sequences)
    sources, targets = tokenizer.encode_pairs([(segment.source, segment.text) for segment in segments])
    required_ids = [tokenizer.special_ids.eos, *tokenizer.byte_ids]
    shortlist = Shortlist.from_corpus(*sides, len(tokenizer))
    shortlist = shortlist.limit_to_coverage(sources, targets, SHORTLIST_COVERAGE, required_ids)
    return shortlist if 2 * len(shortlist.common) <= len(tokenizer) else None
