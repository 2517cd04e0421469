"""The public API for translating and scoring text with a trained model."""

import copy
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from nmt.backends import Shortlist
from nmt.backends.optimizations import InferenceProfile, format_mode, parse_optimizations
from nmt.config import parse_config
from nmt.config.plugins import load_plugins
from nmt.documents import get_document_format, read_document_bytes
from nmt.errors import UserError
from nmt.inputs import DocumentContextTracker, InputType, SourceText, get_text
from nmt.models import ModelConfig, Seq2Seq
from nmt.ops.devices import resolve_device
from nmt.placeholders import Glossary
from nmt.pretrained import resolve_model
from nmt.storage.metadata import DecodingConfig, ModelMetadata
from nmt.storage.model_directory import load_inference_profile, load_model
from nmt.text.languages import LanguagePair, get_base_language
from nmt.tokenization import Tokenizer, get_language_prefixes
from nmt.translation.aligner import Aligner
from nmt.translation.calibration import CalibrationCache, select_mode
from nmt.translation.chunking import map_chunks
from nmt.translation.generator import SequenceGenerator
from nmt.translation.languages import encode_source_texts, requires_languages, select_languages
from nmt.translation.pipeline import TranslationPipeline
from nmt.translation.results import LineError, Translation
from nmt.translation.scoring import PairScore
from nmt.translation.segmentation import MAX_UNSPLIT_TOKENS

logger = logging.getLogger(__name__)


class Translator:
    """Translates and scores text. Thread-safe. Each call uses the current weights, hooks and patches of `model`."""

    def __init__(
        self,
        model: Seq2Seq,
        tokenizer: Tokenizer,
        metadata: ModelMetadata,
        profile: InferenceProfile | None = None,
        ensemble_models: Sequence[Seq2Seq] = (),
        model_directory: Path | None = None,
        *,
        is_private: bool = False,
        calibration: CalibrationCache | None = None,
    ) -> None:
        """Wrap `model`, or the ensemble of `model` and `ensemble_models`.

        profile: the lossy optimizations that `mode="auto"` may use
        model_directory: contains the aligner's parameters
        is_private: the caller keeps no reference to the models, so they need not be checked for modifications
        calibration: for an imported model, stores what is measured on first use in place of `profile`
        """
        self.tokenizer, self.metadata, self._model_directory = tokenizer, metadata, model_directory
        models = [member.eval() for member in (model, *ensemble_models)]
        self.generator = SequenceGenerator(models, tokenizer, profile or InferenceProfile(), is_private)
        self._calibration, self._profile_pair = calibration, metadata.language_pair
        self._aligners: dict[LanguagePair, Aligner] = {}  # shared with the results of `with_languages`

    @classmethod
    def load(
        cls,
        folder: str | Path | Sequence[str | Path],
        device: str = "auto",
        plugins: Iterable[str | Path] = (),
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
    ) -> "Translator":
        """Load the model `folder`, or a list of models as an ensemble, on `device`.

        folder: the output directory of a training run, a Hugging Face model directory, or `hf:OWNER/NAME`
        plugins: are imported first, and define the model's custom components, if it has any
        source_lang, target_lang: the default language pair; see `with_languages`
        """
        load_plugins(plugins)
        names = [folder] if isinstance(folder, str | Path) else list(folder)
        directories = list(map(resolve_model, names))
        if not directories:
            raise UserError("folder must name at least one model directory, but is an empty list.")
        members = [load_model(directory) for directory in directories]
        tokenizer, metadata = members[0].tokenizer, members[0].metadata
        for directory, member in zip(directories[1:], members[1:], strict=True):
            if (member.tokenizer.model, member.metadata.language_pair) != (tokenizer.model, metadata.language_pair):
                raise UserError(
                    f"{directory} has a different language pair or tokenizer than {directories[0]}. The models of an "
                    "ensemble must be trained with the same `data` and `tokenizer` settings."
                )
            if member.metadata.model.input_type != metadata.model.input_type:
                raise UserError(
                    f"The models of an ensemble must have the same input type, but {directory} has "
                    f"{member.metadata.model.input_type} and {directories[0]} has {metadata.model.input_type}."
                )
        profiles = [load_inference_profile(directory) for directory in directories]
        common_mode = format_mode(set.intersection(*(parse_optimizations(profile.mode) for profile in profiles)))
        model, *ensemble_models = (member.model.to(resolve_device(device)) for member in members)
        profile = profiles[0]._replace(mode=common_mode)
        directory = directories[0].absolute()
        calibration = None if ensemble_models else CalibrationCache.open(names[0], directory)
        translator = cls(
            model, tokenizer, metadata, profile, ensemble_models, directory, is_private=True, calibration=calibration
        )
        return translator.with_languages(source_lang, target_lang)

    def with_languages(self, source_lang: str | None = None, target_lang: str | None = None) -> "Translator":
        """Return a translator that shares this one's models, for the BCP 47 tags `source_lang` and `target_lang`.

        None keeps the current language. Raise `UserError` if the model does not support the pair.
        """
        tokenizer, metadata = select_languages(self.tokenizer, self.metadata, source_lang, target_lang)
        if metadata is self.metadata:
            return self
        translator = copy.copy(self)
        translator.tokenizer, translator.metadata = tokenizer, metadata
        return translator

    @property
    def requires_languages(self) -> bool:
        """Whether the model is multilingual, and `source_lang` or `target_lang` has yet to be selected."""
        return requires_languages(self.tokenizer, self.metadata.language_pair)

    def check_languages(self) -> None:
        """Raise `UserError`, listing the supported languages, if `requires_languages`."""
        get_language_prefixes(self.tokenizer, *self.metadata.language_pair)

    def with_document_languages(self, data: bytes, format: str, name: str = "input") -> "Translator":
        """If `requires_languages`, return a translator that takes the missing ones from the document `data`."""
        if not self.requires_languages:
            return self
        source_lang, target_lang = get_document_format(format).read_language_pair(data, name)
        return self.with_languages(self.metadata.source_lang or source_lang, self.metadata.target_lang or target_lang)

    @property
    def model(self) -> Seq2Seq:
        """The torch module. Once it has been accessed, each `translate` call checks all of its weights for changes."""
        return self.generator.models[0]

    @model.setter
    def model(self, model: Seq2Seq) -> None:
        self.generator.models[0] = model.eval()

    @property
    def aligner(self) -> Aligner:
        """The word aligner that uses `model`."""
        self.generator.selector.monitor.share_models()  # the caller can reach the model through the aligner
        return self._get_aligner()

    def _create_aligner(self) -> Aligner:
        model = self.generator.get_read_only_model()
        training_modules = [module for module in model.modules() if module.training]
        aligner = Aligner(model, self.tokenizer, self.metadata.language_pair)
        if self._model_directory:
            aligner.load_parameters(self._model_directory, self._get_calibration())
        for module in training_modules:  # the constructor calls model.eval()
            module.training = True
        return aligner

    def _get_aligner(self) -> Aligner:
        """Return the aligner without marking `model` as accessed. Its parameters are read on first use."""
        pair = self.metadata.language_pair
        aligner = self._aligners.get(pair) or self._aligners.setdefault(pair, self._create_aligner())
        aligner.model = self.generator.get_read_only_model()
        return aligner

    def _get_calibration(self) -> CalibrationCache | None:
        """Return the calibration cache, unless the model has been modified or has hooks, which it does not describe."""
        status = self._calibration and self.generator.selector.update_status()
        return None if not status or status.is_modified or status.eager_reason else self._calibration

    def _get_validated_mode(self) -> str:
        """Return the fastest mode that is validated for the language pair. An imported model is checked once."""
        profile, pair, config = self.generator.profile, self.metadata.language_pair, self.metadata.search
        is_profile_pair = [*map(get_base_language, pair)] == [*map(get_base_language, self._profile_pair)]
        if is_profile_pair and (profile.trials or not self._calibration):
            return profile.mode
        if not self._calibration or self.requires_languages or "int8" in self.generator.find_incompatibilities(config):
            return "exact"
        model = self.generator.get_read_only_model()
        return self._calibration.get_or_compute(
            f"mode {' '.join(pair)}", lambda: select_mode(model, self.tokenizer, pair, config)
        )

    @property
    def device(self) -> torch.device:
        """The model's device. Unlike reading `model`, this does not make later calls check the weights for edits."""
        return self.generator.get_read_only_model().device

    @property
    def _model_config(self) -> ModelConfig:
        return self.generator.get_read_only_model().config

    @property
    def _input_type(self) -> InputType:
        return self._model_config.input_type

    @property
    def shortlist(self) -> Shortlist | None:
        """The vocabulary shortlist of the inference profile, or None."""
        return self.generator.profile.shortlist

    def translate(
        self,
        lines: Iterable[str | SourceText],
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        alignments: bool = False,
        glossary: Glossary | Mapping[str, str | None] | str | Path | None = None,
        first_line: int = 1,
        raise_errors: bool = True,
        **search: Any,
    ) -> list[Translation]:
        """Return one translation for each of `lines`.

        lines: for a model with document context, blank lines separate documents; see `documents`
        source_lang, target_lang: the language pair of this call; see `with_languages`
        alignments: add word links and attention weights to each segment
        glossary: a `Glossary`, a mapping from source term to target term, or the path of a CSV or TSV file
        first_line: the number of the first line, for error messages and sampling seeds
        raise_errors: if True, the first line that fails raises a `LineError`; if False, it is in `Translation.error`
        search: overrides of the model's `search` settings, such as `beam`, `n_best`, `mode` and `temperature`
        """
        sources, translator = self._prepare_sources(lines, "lines"), self.with_languages(source_lang, target_lang)
        config, has_attention = translator.resolve_decoding_config(**search), self._model_config.has_attention
        if alignments and not has_attention:
            raise UserError("alignments=True requires a model with cross-attention, but this model has no attention.")
        if glossary and not self._input_type.is_sentence:
            raise UserError(
                f"A glossary requires a model that translates sentences, but this model reads {self._input_type.name}."
            )
        pipeline = TranslationPipeline(
            translator.tokenizer,
            translator.metadata,
            self.generator,
            translator._get_aligner if has_attention else None,
            config,
            Glossary.from_argument(glossary, translator.metadata.language_pair),
            return_alignments=alignments,
            raise_errors=raise_errors,
        )
        if self._can_overlap_chunks(config):
            return map_chunks(pipeline.translate_chunk, sources, first_line)
        return pipeline.translate_chunk(sources, first_line)

    def _can_overlap_chunks(self, config: DecodingConfig) -> bool:
        """Return whether the model is on an accelerator, and runs no hooks, which must stay on the calling thread."""
        return self.device.type != "cpu" and not self.generator.selector.is_eager(config.mode)

    def documents(self) -> DocumentContextTracker:
        """Return a tracker whose `follow` method attaches context to lines that are translated in separate calls."""
        return DocumentContextTracker(self._input_type.context_line_count)

    def _prepare_sources(self, lines: Iterable[str | SourceText], parameter_name: str) -> Sequence[str | SourceText]:
        """Validate `lines`, and attach their document context if the model uses it."""
        sources = _validate_lines(lines, parameter_name)
        return list(map(self.documents().follow, sources)) if self._input_type.context_line_count else sources

    def translate_document(
        self, data: bytes, format: str, *, name: str = "input", encoding: str = "utf-8", **options: Any
    ) -> bytes:
        """Translate the document `data`, preserving its structure and markup.

        format: the name or file extension of a document format, such as "markdown" or ".xlf"
        name: identifies the document in error messages
        encoding: applies unless `data` declares its own encoding
        options: passed to `translate`; `protect="none"` is treated as "markup", and a failing segment always raises

        A multilingual model without a selected language pair uses the one that the document declares.
        """
        translator = self.with_languages(options.pop("source_lang", None), options.pop("target_lang", None))
        translator = translator.with_document_languages(data, format, name)
        language_pair = translator.metadata.language_pair
        document = get_document_format(format).parse(data, language_pair, name=name, encoding=encoding)
        options["raise_errors"] = True
        if (options.get("protect") or self.metadata.search.protect) == "none":
            options["protect"] = "markup"
        try:
            translations = translator.translate(document.segments, **options)
        except LineError as error:
            raise UserError(f"{name}, counting {document.segment_description}: {error}") from None
        for translation in translations:
            if translation.truncated:
                logger.warning(f"The translation of '{translation.source:.60}' was truncated at the length limit.")
        return document.render([translation.text for translation in translations])

    def translate_xliff(self, path: str | Path, **options: Any) -> bytes:
        """Return the XLIFF file at `path` with its empty targets filled. `options` are passed to `translate`."""
        path = Path(path).expanduser()
        return self.translate_document(read_document_bytes(path), "xliff", name=str(path), **options)

    def translate_markdown(self, document: str, **options: Any) -> str:
        """Return the Markdown `document` translated, one line per paragraph. `options` are passed to `translate`."""
        return self.translate_document(document.encode(errors="surrogatepass"), "markdown", **options).decode()

    def score(
        self,
        sources: Iterable[str | SourceText],
        targets: Iterable[str],
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        length_penalty: float | None = None,
        first_line: int = 1,
    ) -> list[PairScore]:
        """Return the log-probability of each of `targets` given its source, without sentence splitting or masking.

        `length_penalty` overrides the model's setting. Error messages number the pairs from `first_line`.
        `source_lang` and `target_lang` are as in `translate`.
        """
        tokenizer, metadata = select_languages(self.tokenizer, self.metadata, source_lang, target_lang)
        source_prefix, target_prefix = get_language_prefixes(tokenizer, *metadata.language_pair)
        source_texts = self._prepare_sources(sources, "sources")
        target_texts = list(map(get_text, _validate_lines(targets, "targets")))
        if len(source_texts) != len(target_texts):
            raise UserError(
                "sources and targets must have equal lengths, "
                f"but there are {len(source_texts):,} sources and {len(target_texts):,} targets."
            )
        tokenizer.check_language_tags(map(get_text, source_texts), first_line)
        source_ids = encode_source_texts(source_texts, tokenizer, metadata, source_prefix)
        target_ids = tokenizer.encode(target_texts, "target", prefix=[])
        for line_number, (source, target) in enumerate(zip(source_ids, target_ids, strict=True), first_line):
            if (token_count := max(len(source), len(target))) > MAX_UNSPLIT_TOKENS:
                raise LineError(
                    line_number,
                    f"one side has {token_count:,} tokens; the maximum for scoring is {MAX_UNSPLIT_TOKENS:,}. "
                    "Split the line into sentences.",
                )
        token_log_probs = self.generator.score_tokens(source_ids, target_ids, target_prefix)
        length_penalty = self.resolve_decoding_config(length_penalty=length_penalty, mode="exact").length_penalty
        return [
            PairScore.from_log_probs(self.tokenizer, token_ids, log_probs, length_penalty)
            for token_ids, log_probs in zip(target_ids, token_log_probs, strict=True)
        ]

    def resolve_decoding_config(self, **overrides: Any) -> DecodingConfig:
        """Return the model's `search` settings with the non-None `overrides` applied, and `mode="auto"` resolved.

        If only one of `beam` and `n_best` is overridden, the other is adjusted so that `n_best <= beam`.
        """
        stored_config = self.metadata.search
        overrides = {key: value for key, value in overrides.items() if value is not None}
        if isinstance(overrides.get("n_best"), int):
            overrides.setdefault("beam", max(stored_config.beam, overrides["n_best"]))
        elif isinstance(overrides.get("beam"), int):
            overrides.setdefault("n_best", max(1, min(stored_config.n_best, overrides["beam"])))
        if not self._input_type.is_sentence:  # such a model reads each line unsplit and unmasked
            overrides |= {"split_sentences": False, "protect": "none"}
        config = parse_config(DecodingConfig, stored_config.model_dump() | overrides)
        if config.coverage_penalty and not self._model_config.supports_word_alignment:
            raise UserError(
                f"coverage_penalty is {config.coverage_penalty}, but this model has no attention over a source "
                "sentence. Set it to 0."
            )
        mode = self.generator.resolve_mode(config, stored_config, self._get_validated_mode)
        return config.model_copy(update={"mode": mode})


def _validate_lines(lines: Iterable[str | SourceText], parameter_name: str) -> list[str | SourceText]:
    """Return `lines` as a list. Raise a `UserError` that names `parameter_name` if it is not an iterable of text."""
    if isinstance(lines, str | SourceText):
        raise UserError(f"{parameter_name} must be a list of lines, but is a single line. Pass [line].")
    line_list = list(lines)
    for index, line in enumerate(line_list):
        if not isinstance(line, (str, SourceText)):
            raise UserError(f"{parameter_name}[{index}] must be a str, but is {line!r:.80}.")
    return line_list
