"""Word alignment of sentence pairs, computed from a model's attention weights."""

import logging
import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from nmt.alignment.attention_extraction import ForcedDecodingAttention, extract_attention
from nmt.alignment.features import AlignmentFeatures, fit_feature_weights, select_heads, select_layer
from nmt.alignment.hierarchical_attention import build_structured_attention
from nmt.alignment.lexicon import Lexicon, hash_stems
from nmt.alignment.pairs import SentencePair
from nmt.alignment.parameters import AlignerParameters
from nmt.alignment.posteriors import build_pseudo_labels, compute_alignment_posteriors, select_links
from nmt.alignment.result import Alignment
from nmt.alignment.token_offsets import TokenOffsetMapper
from nmt.attention import Attention, get_cross_attention_weights
from nmt.config.plugins import load_plugins
from nmt.errors import UserError
from nmt.inputs import Source, get_token_ids
from nmt.models import Seq2Seq
from nmt.ops.devices import resolve_device
from nmt.pretrained import resolve_model
from nmt.storage.metadata import DecodingConfig
from nmt.storage.model_directory import load_model
from nmt.text import get_base_language, is_blank
from nmt.text.words import WordSegmentation, WordSpan, build_membership_matrix, infer_word_segmentation, split_words
from nmt.tokenization import Side, Tokenizer, get_language_prefixes
from nmt.translation.calibration import SAMPLE_SIZE, CalibrationCache, SampleDecoder
from nmt.translation.languages import is_multilingual, select_languages
from nmt.translation.samples import load_sample_sentences

logger = logging.getLogger(__name__)

WordSegmentationOption = Literal["auto", WordSegmentation]
WordSegmentationPair = tuple[WordSegmentation, WordSegmentation]  # (source, target)

MAX_ALIGNMENT_TOKENS = 1000  # per side
MAX_ALIGNMENT_CHARACTERS = 10_000  # per side
MAX_LEXICON_PAIRS = 30_000
MAX_LEXICON_CHARACTERS = 600  # per side
MAX_FEATURE_PAIRS = 300  # for fitting the feature weights
MAX_FEATURE_VALUES = 5_000_000  # total attention weights in those pairs


class _TokenizedText(NamedTuple):
    """A text as model tokens, and as words in the `split` segmentation, between which links are computed."""

    tokens: list[WordSpan]
    words: list[WordSpan]
    stems: np.ndarray  # (words,) hashes
    token_membership: np.ndarray  # (words, tokens)


class Aligner:
    """Computes word alignments with the attention of `model`.

    `parameters` holds the feature weights and the lexicon. If `reverse`, an aligner for the opposite translation
    direction, is set, the scores of both directions are averaged. `attention_layer` is the index of the decoder layer
    in `Alignment.weights`: the last, except in an imported model.
    """

    def __init__(
        self,
        model: Seq2Seq,
        tokenizer: Tokenizer,
        language_pair: tuple[str, str],
        parameters: AlignerParameters | None = None,
        reverse: "Aligner | None" = None,
    ) -> None:
        if not model.config.has_attention:
            raise UserError("Word alignment requires a model with cross-attention, but this model has no attention.")
        self.model, self.offset_mapper, self.language_pair = model.eval(), TokenOffsetMapper(tokenizer), language_pair
        self.parameters, self.reverse = parameters or AlignerParameters(), reverse
        self.attention_layer = -1
        self._source_prefix, self._target_prefix = get_language_prefixes(tokenizer, *language_pair)

    @classmethod
    def load(
        cls,
        folder: str | Path,
        reverse: str | Path | None = None,
        device: str = "auto",
        plugins: Iterable[str | Path] = (),
        calibrated: bool = True,
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
    ) -> "Aligner":
        """Load the model `folder` on `device`, after importing `plugins`.

        folder, source_lang, target_lang: as in `Translator.load`
        reverse: a model for the opposite direction; it equals `folder` for a bidirectional or multilingual model
        calibrated: if False, the stored `AlignerParameters` are ignored
        """
        load_plugins(plugins)

        def load_aligner(name: str | Path, pair: tuple[str | None, str | None], is_reverse: bool) -> "Aligner":
            model, tokenizer, metadata, _ = load_model(model_directory := resolve_model(name))
            _check_sentence_input(model)
            if not is_reverse or is_multilingual(tokenizer, metadata.language_pair):
                tokenizer, metadata = select_languages(tokenizer, metadata, *pair)
            aligner = cls(model.to(resolve_device(device)), tokenizer, metadata.language_pair)
            if calibrated:
                aligner.load_parameters(model_directory, CalibrationCache.open(name, model_directory))
            return aligner

        aligner = load_aligner(folder, (source_lang, target_lang), is_reverse=False)
        if reverse is not None:
            expected = aligner.language_pair[::-1]
            aligner.reverse = load_aligner(reverse, expected, is_reverse=True)
            actual = aligner.reverse.language_pair
            is_opposite = [*map(get_base_language, actual)] == [*map(get_base_language, expected)]
            if not is_opposite and not resolve_model(folder).samefile(resolve_model(reverse)):
                raise UserError(
                    f"The reverse model of {folder} must translate {' to '.join(expected)}, "
                    f"but {reverse} translates {' to '.join(actual)}."
                )
        return aligner

    def load_parameters(self, model_directory: Path, calibration: CalibrationCache | None) -> None:
        """Set `parameters` to those in `model_directory`.

        With `calibration`, the sample selects `attention_layer`, and also the heads unless feature weights are stored.
        """
        self.parameters = AlignerParameters.load(model_directory)
        if not (calibration and load_sample_sentences(self.language_pair[0])):
            return
        if attention_selection := calibration.get_or_compute(
            f"alignment {' '.join(self.language_pair)}", self._select_attention
        ):
            self.attention_layer = attention_selection["layer"]
            if self.parameters.feature_weights is None:
                self.parameters = self.parameters._replace(
                    feature_weights=np.array(attention_selection["feature_weights"])
                )

    def _select_attention(self) -> dict[str, Any]:
        """Return the best layer and feature weights on the model's translations of the sample; {} if all are empty."""
        tokenizer, sentences = self.offset_mapper.tokenizer, load_sample_sentences(self.language_pair[0])[:SAMPLE_SIZE]
        decoder = SampleDecoder(self.model, tokenizer, self.language_pair)
        logger.info("Selecting the alignment heads on sample sentences (once per language pair)...")
        targets = decoder.generate_targets(sentences, DecodingConfig(beam=1), "exact")
        pairs = zip(sentences, map(tokenizer.decode, targets, sentences), strict=True)
        attentions = self._extract_attention(decoder.encode_sources(sentences), targets)
        examples = [features for *_, features in map(self._extract_features, pairs, attentions) if features]
        return {"layer": select_layer(examples), "feature_weights": select_heads(examples).tolist()} if examples else {}

    def align(
        self,
        pairs: Iterable[SentencePair],
        words: WordSegmentationOption | WordSegmentationPair = "auto",
        first_line: int = 1,
    ) -> list[Alignment]:
        """Return an alignment for each (source, target) in `pairs`.

        `words` is described in `resolve_word_segmentation`. Error messages number the pairs from `first_line`.
        """
        pairs = list(pairs)
        for pair in pairs:
            if isinstance(pair, str) or len(pair) != 2:
                raise UserError(
                    f"pairs must be a list of pairs, but contains {pair!r:.80}. "
                    "To align one pair, call align([(source, target)])."
                )
        self.offset_mapper.tokenizer.check_language_tags((source for source, _ in pairs), first_line)
        sources, targets = self._encode_pairs(pairs)
        for line_number, (pair, source, target) in enumerate(zip(pairs, sources, targets, strict=True), first_line):
            token_count, character_count = max(len(source), len(target)), max(map(len, pair))
            if token_count > MAX_ALIGNMENT_TOKENS or character_count > MAX_ALIGNMENT_CHARACTERS:
                raise UserError(
                    f"Line {line_number} has over {MAX_ALIGNMENT_TOKENS:,} tokens or {MAX_ALIGNMENT_CHARACTERS:,} "
                    f"characters on one side ({token_count:,} tokens, {character_count:,} characters). "
                    "Split it into sentence pairs."
                )
        return self.align_ids(pairs, sources, targets, self.resolve_word_segmentation(pairs, words))

    def resolve_word_segmentation(
        self, pairs: Sequence[SentencePair], words: WordSegmentationOption | WordSegmentationPair = "auto"
    ) -> WordSegmentationPair:
        """Return the source and target word segmentation that `words` selects for `pairs`.

        `spaces` splits at spaces, `split` also splits off punctuation and the characters of unspaced scripts, and
        `pieces` uses the model's tokens. `auto` is `split` for unsegmented text in an unspaced language, else `spaces`.
        """
        if words == "auto":
            source, target = (
                infer_word_segmentation((pair[side] for pair in pairs), self.language_pair[side]) for side in (0, 1)
            )
            return source, target
        segmentations = (words, words) if isinstance(words, str) else words
        if not set(segmentations) <= set(get_args(WordSegmentation)):
            raise UserError(f"words must be auto, spaces, split or pieces, but is {words!r}.")
        return segmentations

    def align_ids(
        self,
        pairs: Sequence[SentencePair],
        sources: Sequence[Source],
        targets: Sequence[list[int]],
        segmentations: WordSegmentationPair | None = None,
    ) -> list[Alignment]:
        """Align `pairs` that are already tokenized as `sources` and `targets`, such as the output of a search.

        `sources` start with the source prefix, whereas `targets` exclude the target prefix.
        If `segmentations` is None, the word segmentation is inferred for each pair.
        """
        attentions = self._extract_attention(sources, targets)
        if not self.model.config.supports_word_alignment:
            return list(map(self._build_attention_only_alignment, pairs, attentions))
        reverse_scores: Sequence[np.ndarray | None] = [None] * len(pairs)
        if self.reverse:
            reverse_scores = self.reverse._compute_log_linear_scores([pair[::-1] for pair in pairs])
        return [
            self._align_pair(pair, attention, scores, segmentations or self.resolve_word_segmentation([pair]))
            for pair, attention, scores in zip(pairs, attentions, reverse_scores, strict=True)
        ]

    def fit_parameters(self, pairs: Iterable[SentencePair], base_lexicon: Lexicon | None = None) -> AlignerParameters:
        """Fit a lexicon to `pairs`, and the feature weights to its pseudo-labels. Set and return `parameters`.

        The counts are added to `base_lexicon`, such as the lexicon of a fine-tuned model's base model.
        """
        sample = [
            pair
            for pair in _sample_pairs(pairs)
            if all(len(text) <= MAX_LEXICON_CHARACTERS and not is_blank(text) for text in pair)
        ]
        lexicon = (base_lexicon or Lexicon.create_empty()).fit_counts(sample)
        examples, value_count = [], 0
        attentions = self._extract_attention(*self._encode_pairs(sample[:MAX_FEATURE_PAIRS]))
        for pair, attention in zip(sample, attentions, strict=False):
            source, target, features = self._extract_features(pair, attention)
            if features and value_count < MAX_FEATURE_VALUES:
                examples.append((features, build_pseudo_labels(features, lexicon, source.stems, target.stems)))
                value_count += features.head_weights.size
        if not examples:
            raise UserError(
                "Cannot fit the aligner: no sentence pair has a source and a target of "
                f"1 to {MAX_LEXICON_CHARACTERS} characters each."
            )
        self.parameters = AlignerParameters(fit_feature_weights(examples), lexicon)
        return self.parameters

    def _encode_pairs(self, pairs: Sequence[SentencePair]) -> tuple[Sequence[Source], list[list[int]]]:
        _check_sentence_input(self.model)
        encode, texts = self.offset_mapper.encode, [pair[0] for pair in pairs]
        source_ids = encode(texts, "source", self._source_prefix)
        sources = self.model.config.input_type.build_inputs(source_ids, texts, self.offset_mapper.tokenizer)
        return sources, encode([pair[1] for pair in pairs], "target", prefix=[])

    def _extract_attention(
        self, sources: Sequence[Source], targets: Sequence[list[int]]
    ) -> list[ForcedDecodingAttention]:
        return extract_attention(self.model, sources, targets, self._target_prefix)

    def _extract_features(
        self, pair: SentencePair, attention: ForcedDecodingAttention
    ) -> tuple[_TokenizedText, _TokenizedText, AlignmentFeatures | None]:
        """Return `(source, target, features)` for `pair`. `features` is None if either side has no words."""
        source = self._tokenize_text(pair[0], list(get_token_ids(attention.source)), "source")
        target = self._tokenize_text(pair[1], attention.target, "target")
        if not (source.token_membership.size and target.token_membership.size):
            return source, target, None
        weights = get_cross_attention_weights(attention.attention)
        features = AlignmentFeatures.from_attention(
            weights, attention.first_step_logits, target.token_membership, source.token_membership
        )
        return source, target, features

    def _tokenize_text(self, text: str, token_ids: list[int], side: Side) -> _TokenizedText:
        prefix = self._source_prefix if side == "source" else None
        tokens, words = self.offset_mapper.get_token_spans(text, token_ids, prefix, side), split_words(text, "split")
        stems = hash_stems(word.text for word in words)
        return _TokenizedText(tokens, words, stems, build_membership_matrix(words, tokens))

    def _compute_log_linear_scores(self, pairs: Sequence[SentencePair]) -> list[np.ndarray | None]:
        """Return the (target words, source words) scores of each of `pairs`, or None if a side has no words."""
        scores = []
        for pair, attention in zip(pairs, self._extract_attention(*self._encode_pairs(pairs)), strict=True):
            _, _, features = self._extract_features(pair, attention)
            scores.append(features.compute_log_linear_scores(self.parameters.feature_weights) if features else None)
        return scores

    def _align_pair(
        self,
        pair: SentencePair,
        attention: ForcedDecodingAttention,
        reverse_scores: np.ndarray | None,
        segmentations: WordSegmentationPair,
    ) -> Alignment:
        source, target, features = self._extract_features(pair, attention)
        text_tokens = source.tokens[len(self._source_prefix or ()) :], target.tokens
        source_words, target_words = (
            tokens if segmentation == "pieces" else split_words(text, segmentation)
            for text, tokens, segmentation in zip(pair, text_tokens, segmentations, strict=True)
        )
        probabilities = np.zeros((len(target_words), len(source_words)))
        if features:
            scores = features.compute_log_linear_scores(self.parameters.feature_weights)
            scores = scores if reverse_scores is None else (scores + reverse_scores.T) / 2
            posteriors = compute_alignment_posteriors(scores, self.parameters.lexicon, source.stems, target.stems)
            probabilities = posteriors.pool_to_words(
                build_membership_matrix(source_words, source.words), build_membership_matrix(target_words, target.words)
            )
        return replace(
            self._build_attention_only_alignment(pair, attention),
            source_pieces=source.tokens,
            target_pieces=target.tokens,
            source_words=source_words,
            target_words=target_words,
            probabilities=probabilities.astype(np.float32),
            links=select_links(probabilities),
            has_links=True,
        )

    def _build_attention_only_alignment(self, pair: SentencePair, attention: ForcedDecodingAttention) -> Alignment:
        tokenizer = self.offset_mapper.tokenizer
        eos_id = tokenizer.special_ids.eos
        return Alignment(
            source_tokens=tokenizer.convert_ids_to_tokens([*get_token_ids(attention.source), eos_id]),
            target_tokens=tokenizer.convert_ids_to_tokens([*attention.target, eos_id]),
            weights=get_cross_attention_weights(attention.attention)[self.attention_layer].mean(axis=(0, 1)),
            attention=attention.attention,
            source=pair[0],
            target=pair[1],
            source_pieces=[],
            target_pieces=[],
            source_words=[],
            target_words=[],
            probabilities=np.zeros((0, 0), np.float32),
            links=[],
            windowed=_has_local_cross_attention(self.model),
            levels=build_structured_attention(self.model.config.input_type, attention, pair, tokenizer),
            has_links=False,
        )


def _has_local_cross_attention(model: Seq2Seq) -> bool:
    return any(
        isinstance(module, Attention) and module.name.startswith("cross") and module.window.half_width is not None
        for module in model.modules()
    )


def _check_sentence_input(model: Seq2Seq) -> None:
    if not model.config.input_type.is_sentence:
        raise UserError(
            f"Word alignment requires a model that translates sentences, but this model reads "
            f"{model.config.input_type.name}. To plot its attention, use nmt-translate --heatmaps."
        )


def _sample_pairs(pairs: Iterable[SentencePair]) -> list[SentencePair]:
    """Return a shuffled, deduplicated reservoir sample of at most `MAX_LEXICON_PAIRS` of `pairs`."""
    rng, reservoir = random.Random(0), []
    for pair_index, pair in enumerate(pairs):
        if pair_index < MAX_LEXICON_PAIRS:
            reservoir.append(pair)
        elif (reservoir_index := rng.randrange(pair_index + 1)) < MAX_LEXICON_PAIRS:
            reservoir[reservoir_index] = pair
    sample = list(dict.fromkeys(reservoir))
    rng.shuffle(sample)
    return sample
