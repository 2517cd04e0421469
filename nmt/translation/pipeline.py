"""The translation pipeline. `TranslationPipeline.translate_chunk` lists its stages in order."""

import logging
import math
import secrets
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
from torch import Tensor

from nmt.alignment.result import Alignment
from nmt.errors import UserError
from nmt.inputs import Source, SourceText, get_context, get_text
from nmt.placeholders import Glossary, MaskedSentence
from nmt.placeholders.spans import ProtectedSpan, has_words
from nmt.placeholders.truecasing import is_uppercase_text, restore_uppercase, truecase_text
from nmt.search import Hypothesis
from nmt.storage.metadata import DecodingConfig, ModelMetadata
from nmt.text.words import split_word_strings
from nmt.tokenization import Tokenizer, get_language_prefixes
from nmt.translation.aligner import MAX_ALIGNMENT_TOKENS, Aligner
from nmt.translation.detokenization import Detokenizer
from nmt.translation.generator import SequenceGenerator
from nmt.translation.joining import join_samples, join_segments
from nmt.translation.languages import encode_source_texts
from nmt.translation.results import Candidate, LineError, Segment, Translation
from nmt.translation.segmentation import LineSegmenter, SegmentedLine, Sentence

logger = logging.getLogger(__name__)

ALIGNMENT_BATCH_SIZE = 256  # limits memory: an `Alignment` holds all attention weights of its sentence

type _LinkProbabilities = dict[tuple[Sentence, str], np.ndarray]  # keyed by the sentence and a hypothesis's text


class _MaskedInput(NamedTuple):
    sentence: Sentence
    masked: MaskedSentence
    is_uppercase: bool  # if True, `masked.source` is truecased
    needs_model: bool  # False if the sentence consists of protected spans and punctuation


class _SearchResult(NamedTuple):
    input: _MaskedInput
    source: Source
    hypotheses: list[Hypothesis]  # best first; empty if the model was not needed, or produced no finite score
    texts: list[str]  # the detokenized `hypotheses`
    has_lost_characters: bool  # whether the best text omits an UNK

    @property
    def confidence(self) -> float:
        """The geometric mean of the token probabilities of the best hypothesis, including EOS."""
        if not self.hypotheses:
            return 1.0
        return math.exp(self.hypotheses[0].log_prob / (len(self.hypotheses[0].ids) + 1))

    def find_missing_spans(self) -> list[ProtectedSpan]:
        """Return the spans that the model did not copy to its best hypothesis."""
        return self.input.masked.find_missing_spans(self.texts[0])


class TranslationPipeline:
    """Translates lines with the options of one `Translator.translate` call. Threads may run chunks concurrently.

    `get_aligner` returns the model's aligner. It is None for a model without attention.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        metadata: ModelMetadata,
        generator: SequenceGenerator,
        get_aligner: Callable[[], Aligner] | None,
        config: DecodingConfig,
        glossary: Glossary | None,
        return_alignments: bool,
        raise_errors: bool,
    ) -> None:
        self._tokenizer, self._metadata, self._config = tokenizer, metadata, config
        self._generator, self._get_aligner = generator, get_aligner
        self._return_alignments, self._raise_errors = return_alignments, raise_errors
        self._segmenter = LineSegmenter(tokenizer, metadata, config, glossary)
        self._input_type = metadata.model.input_type
        self._source_prefix, self._target_prefix = get_language_prefixes(tokenizer, *metadata.language_pair)
        score_tokens = None if config.protect == "none" else self._score_tokens
        self._detokenizer = Detokenizer(tokenizer, metadata.target_lang, score_tokens)
        self._seed = (secrets.randbits(64) if config.seed is None else config.seed) if config.is_sampling else None
        # One chunk at a time runs the model: CUDA graph capture fails if another thread uses the device.
        self._model_lock = threading.Lock()

    def translate_chunk(self, lines: Sequence[str | SourceText], first_line: int) -> list[Translation]:
        """Return a translation for each of `lines`, which are numbered from `first_line`."""
        segmented_lines = self._segment(lines, first_line)
        inputs = list(map(self._mask, _get_unique_sentences(segmented_lines)))
        sources = self._tokenize([(masked_input.sentence, masked_input.masked.text) for masked_input in inputs])
        results = self._generate(inputs, sources)
        missing_spans = _check_results(results)
        results, constrained_results = self._retry(results, missing_spans)
        link_probabilities = self._align_if_needed([*results, *constrained_results.values()])
        restored_results = _reinsert_spans(results, constrained_results, link_probabilities)
        segments = self._build_segments(restored_results)
        return self._join(lines, segmented_lines, segments, first_line)

    def _segment(self, lines: Sequence[str | SourceText], first_line: int) -> list[SegmentedLine | LineError]:
        """Split each of `lines` into sentences with their protected spans, sampling seeds and document context."""
        segmented_lines: list[SegmentedLine | LineError] = []
        masked_texts_by_line: dict[str, list[str]] = {}
        for line_number, line in enumerate(lines, first_line):
            try:
                segmented_line = self._segmenter.segment_line(get_text(line))
            except UserError as error:
                if self._raise_errors:  # before any time is spent on decoding
                    raise LineError(line_number, str(error)) from None
                segmented_lines.append(LineError(line_number, str(error)))
                continue
            sentences = segmented_line.sentences
            if self._seed is not None:  # distinct seeds also prevent the deduplication of equal sentences
                sentences[:] = [
                    sentence._replace(seed=(self._seed, line_number, index)) for index, sentence in enumerate(sentences)
                ]
            if self._input_type.context_line_count:
                sentences[:] = self._attach_context(sentences, line, masked_texts_by_line)
            segmented_lines.append(segmented_line)
        return segmented_lines

    def _attach_context(
        self, sentences: list[Sentence], line: str | SourceText, masked_texts_by_line: dict[str, list[str]]
    ) -> list[Sentence]:
        """Return the `sentences` of `line` with their preceding sentences. `masked_texts_by_line` is a cache."""
        window = deque[str](maxlen=self._input_type.context_line_count)
        for context_line in get_context(line):
            if context_line not in masked_texts_by_line:
                try:
                    context_sentences = self._segmenter.segment_line(context_line).sentences
                except UserError:  # an invalid line is reported under its own line number, and provides no context
                    context_sentences = []
                masked_texts_by_line[context_line] = [
                    self._mask(sentence).masked.text for sentence in context_sentences
                ]
            window.extend(masked_texts_by_line[context_line])
        masked_texts = masked_texts_by_line[get_text(line)] = [
            self._mask(sentence).masked.text for sentence in sentences
        ]
        sentences_with_context = []
        for sentence, masked_text in zip(sentences, masked_texts, strict=True):
            sentences_with_context.append(sentence._replace(context=tuple(window)))
            window.append(masked_text)
        return sentences_with_context

    def _mask(self, sentence: Sentence) -> _MaskedInput:
        """Truecase `sentence` if it is uppercase, and mask its protected spans."""
        text, spans, is_protected = sentence.text, sentence.spans, self._config.protect != "none"
        if is_uppercase := is_protected and is_uppercase_text(text, spans):
            text = truecase_text(text, spans, self._tokenizer, self._metadata.source_lang)
        needs_model = has_words(text, spans) or not (is_protected or spans)
        return _MaskedInput(sentence, MaskedSentence(text, spans), is_uppercase, needs_model)

    def _tokenize(self, texts: Sequence[tuple[Sentence, str]]) -> Sequence[Source]:
        """Encode each `(sentence, text)`: `text` with the language tag and the context of `sentence`.

        A language tag replaces the source prefix of the language pair.
        """
        tagged_texts = [
            SourceText(tag + text, tuple(tag + previous for previous in context)) if context else tag + text
            for (_, _, tag, _, context), text in texts
        ]
        return encode_source_texts(tagged_texts, self._tokenizer, self._metadata, self._source_prefix)

    def _generate(
        self, inputs: Sequence[_MaskedInput], sources: Sequence[Source], is_constrained: bool = False
    ) -> list[_SearchResult]:
        """Search and detokenize hypotheses for `inputs`. With `is_constrained`, they contain the glossary terms."""
        indices = [index for index, masked_input in enumerate(inputs) if masked_input.needs_model]
        model_sources, seeds = [sources[index] for index in indices], [inputs[index].sentence.seed for index in indices]
        terms = [inputs[index].masked.terms for index in indices] if is_constrained else []
        n_best_lists = []
        if indices:
            with self._model_lock:
                n_best_lists = self._generator.generate_hypotheses(
                    model_sources, self._config, seeds, terms, self._target_prefix, len(self._source_prefix or ())
                )
        results, remaining_lists, decode = [], iter(n_best_lists), self._detokenizer.decode
        for masked_input, source in zip(inputs, sources, strict=True):
            hypotheses = next(remaining_lists) if masked_input.needs_model else []
            outputs = [decode(hypothesis.ids, source, masked_input.masked.text) for hypothesis in hypotheses]
            texts, is_lossy = [output.text for output in outputs], bool(outputs) and outputs[0].has_lost_characters
            results.append(_SearchResult(masked_input, source, hypotheses, texts, is_lossy))
        return results

    def _score_tokens(self, sources: Sequence[Source], targets: Sequence[list[int]]) -> list[Tensor]:
        with self._model_lock:
            return self._generator.score_tokens(sources, targets, self._target_prefix)

    def _retry(
        self, results: list[_SearchResult], missing_spans: Mapping[int, list[ProtectedSpan]]
    ) -> tuple[list[_SearchResult], dict[int, _SearchResult]]:
        """Search again for the `results` whose indices are in `missing_spans`. There is no loop.

        A sentence gets at most one search without its placeholders and lost numbers, and at most one search that is
        constrained to its terms. Return the updated results, and the constrained results by index.
        """
        results, retry_inputs, failed_indices = list(results), {}, set()
        for index, spans in missing_spans.items():
            masked_input = results[index].input
            uncopied_spans = [span for span in spans if span.type != "term" and not span.transliteration]
            if uncopied_spans:
                failed_indices.add(index)
            if removed_spans := {*uncopied_spans, *masked_input.masked.substituted_spans}:
                retry_inputs[index] = masked_input._replace(masked=masked_input.masked.remove_spans(removed_spans))
        inputs = list(retry_inputs.values())
        sources = self._tokenize([(masked_input.sentence, masked_input.masked.text) for masked_input in inputs])
        for index, result in zip(retry_inputs, self._generate(inputs, sources), strict=True):
            if result.hypotheses and (index in failed_indices or result.confidence > results[index].confidence):
                results[index] = result

        if self._config.is_sampling:  # sampling does not support lexical constraints
            return results, {}
        indices = [
            index for index in missing_spans if any(span.type == "term" for span in results[index].find_missing_spans())
        ]
        inputs, sources = [results[index].input for index in indices], [results[index].source for index in indices]
        return results, {
            index: result
            for index, result in zip(indices, self._generate(inputs, sources, is_constrained=True), strict=True)
            if result.hypotheses and not result.hypotheses[0].truncated
        }

    def _align_if_needed(self, results: Iterable[_SearchResult]) -> _LinkProbabilities:
        """Align each hypothesis in `results` that lacks a span of its sentence."""
        if not self._get_aligner:
            return {}
        requests = [
            (result, hypothesis, text)
            for result in results
            if result.input.sentence.spans
            for hypothesis, text in zip(result.hypotheses, result.texts, strict=True)
            if result.input.masked.needs_alignment(text)
        ]
        link_probabilities: _LinkProbabilities = {}
        for batch in batched(requests, ALIGNMENT_BATCH_SIZE):
            pairs = [(result.input.masked.text, text) for result, _, text in batch]
            sources, targets = [result.source for result, _, _ in batch], [hypothesis.ids for _, hypothesis, _ in batch]
            with self._model_lock:
                alignments = self._get_aligner().align_ids(pairs, sources, targets, ("split", "split"))
            for (result, _, text), alignment in zip(batch, alignments, strict=True):
                link_probabilities[result.input.sentence, text] = alignment.probabilities
        return link_probabilities

    def _build_segments(self, restored_results: list[tuple[_SearchResult, list[str]]]) -> dict[Sentence, Segment]:
        """Convert each `(result, restored texts)` to a `Segment`, with the source's casing and any alignment."""
        alignments: Sequence[Alignment | None] = [None] * len(restored_results)
        if self._return_alignments and self._get_aligner and restored_results:
            requests = [self._build_alignment_input(result, texts[0]) for result, texts in restored_results]
            with self._model_lock:
                alignments = self._get_aligner().align_ids(*zip(*requests, strict=True))
        segments = {}
        for (result, texts), alignment in zip(restored_results, alignments, strict=True):
            sentence, hypotheses = result.input.sentence, result.hypotheses
            if result.input.is_uppercase:
                texts = [restore_uppercase(text, sentence.text, sentence.spans) for text in texts]
                if alignment and alignment.source == result.input.masked.source:
                    alignment = alignment.replace_texts(sentence.text, texts[0])
            if result.has_lost_characters:
                logger.warning(f"The translation '{texts[0]:.200}' lacks a character outside the model's vocabulary.")
            scores = [hypothesis.score for hypothesis in hypotheses] or [0.0]
            is_truncated = bool(hypotheses) and hypotheses[0].truncated
            candidates = list(map(Candidate, texts, scores))
            segments[sentence] = Segment(sentence.text, candidates, is_truncated, alignment, result.confidence)
        return segments

    def _build_alignment_input(self, result: _SearchResult, text: str) -> tuple[tuple[str, str], Source, list[int]]:
        """Return `(text pair, source, target ids)` for the alignment of `result`, whose restored translation is `text`.

        The pair includes the protected spans, unless it would then exceed `MAX_ALIGNMENT_TOKENS`.
        """
        masked = result.input.masked
        if result.hypotheses and not masked.spans:
            return (masked.source, text), result.source, result.hypotheses[0].ids
        for pair in (masked.source, text), (masked.text, result.texts[0] if result.texts else masked.text):
            (source,) = self._tokenize([(result.input.sentence, pair[0])])
            (target_ids,) = self._tokenizer.encode([pair[1]], "target", prefix=[])
            if max(len(source), len(target_ids)) <= MAX_ALIGNMENT_TOKENS:
                break
        return pair, source, target_ids

    def _join(
        self,
        lines: Sequence[str | SourceText],
        segmented_lines: Sequence[SegmentedLine | LineError],
        segments: Mapping[Sentence, Segment],
        first_line: int,
    ) -> list[Translation]:
        """Assemble the translation of each line. A line fails if `segments` lacks one of its sentences."""
        join_candidates, translations = join_samples if self._config.is_sampling else join_segments, []
        for line_number, (line, segmented_line) in enumerate(zip(lines, segmented_lines, strict=True), first_line):
            if isinstance(segmented_line, LineError):
                translations.append(self._handle_error(line, segmented_line))
                continue
            line_segments = [segment for sentence in segmented_line.sentences if (segment := segments.get(sentence))]
            if len(line_segments) < len(segmented_line.sentences):
                reason = "the model produced no finite scores, which indicates that training diverged. Retrain it."
                translations.append(self._handle_error(line, LineError(line_number, reason)))
                continue
            candidates = join_candidates(segmented_line, line_segments, self._config.n_best)
            translations.append(Translation(get_text(line), candidates, line_segments))
            self._report_unknown_characters(translations[-1], line_number)
        return translations

    def _report_unknown_characters(self, translation: Translation, line_number: int) -> None:
        """Log a warning if characters outside the vocabulary were lost, or occur in most words of the source."""
        source = translation.source
        if not (runs := [source[start:end] for start, end in self._tokenizer.find_unknown_spans(source)]):
            return
        words = [word for word in split_word_strings(source) if word.isalpha()]
        if sum(bool(self._tokenizer.find_unknown_spans(word)) for word in words) > max(len(words) / 2, 1):
            logger.warning(f"Line {line_number}: most words have letters outside the model's vocabulary.")
        elif self._config.protect == "none" and (lost_runs := [run for run in runs if run not in translation.text]):
            logger.warning(
                f"Line {line_number}: the translation lacks {' '.join(lost_runs)!r:.60}, which is outside the model's "
                "vocabulary. --protect markup copies such text."
            )

    def _handle_error(self, line: str | SourceText, error: LineError) -> Translation:
        """Raise `error` or, without `raise_errors`, return an empty translation of `line` that carries it."""
        if self._raise_errors:
            raise error
        return Translation(get_text(line), [Candidate("", 0.0)], [], error)


def _get_unique_sentences(lines: Iterable[SegmentedLine | LineError]) -> Iterable[Sentence]:
    return dict.fromkeys(sentence for line in lines if isinstance(line, SegmentedLine) for sentence in line.sentences)


def _check_results(results: Sequence[_SearchResult]) -> dict[int, list[ProtectedSpan]]:
    """Map the index of each result that needs a retry to the spans that are missing from its best hypothesis.

    A sentence with placeholder numbers is always retried, because they can degrade the translation of its words.
    """
    return {
        index: spans
        for index, result in enumerate(results)
        if result.input.sentence.spans
        and result.hypotheses
        and ((spans := result.find_missing_spans()) or result.input.masked.substituted_spans)
    }


def _reinsert_spans(
    results: Sequence[_SearchResult],
    constrained_results: Mapping[int, _SearchResult],
    link_probabilities: _LinkProbabilities,
) -> list[tuple[_SearchResult, list[str]]]:
    """Return `(result, its texts with all spans restored)` for each sentence whose search succeeded.

    A constrained search may keep the model's own translation of a term, and add the term elsewhere. Its result is used
    only if it also drops the words that reinsertion replaces in the unconstrained result.
    """

    def restore_texts(result: _SearchResult) -> list[str]:
        sentence, masked = result.input.sentence, result.input.masked
        if not result.texts:
            return [masked.copy_source()]
        if not sentence.spans:
            return result.texts
        return [masked.restore_spans(text, link_probabilities.get((sentence, text))) for text in result.texts]

    restored_results = []
    for index, result in enumerate(results):
        if result.input.needs_model and not result.hypotheses:
            continue
        texts = restore_texts(result)
        if constrained_result := constrained_results.get(index):
            original_counts, restored_counts, constrained_counts = (
                Counter(split_word_strings(text)) for text in (result.texts[0], texts[0], constrained_result.texts[0])
            )
            if all(constrained_counts[word] <= restored_counts[word] for word in original_counts - restored_counts):
                result, texts = constrained_result, restore_texts(constrained_result)
        restored_results.append((result, texts))
    return restored_results
