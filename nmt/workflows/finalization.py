"""Finalizes a trained model: aligner fitting, inference tuning, test scores and the model card."""

import json
import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from nmt.alignment.parameters import AlignerParameters
from nmt.backends.optimizations import InferenceProfile
from nmt.config.paths import anonymize_path
from nmt.data import ParallelCorpus, Splits
from nmt.data.preprocessing.filter_report import FilterReport
from nmt.errors import UserError
from nmt.evaluation import Scorer, Scores
from nmt.io.files import write_text
from nmt.io.hub import HUB_PREFIX
from nmt.pretrained import resolve_model
from nmt.storage.model_card import (
    EvaluationRow,
    describe_evaluation_set,
    format_corpus_names,
    format_inline_code,
    read_attributions,
    render_model_card,
    write_model_card,
)
from nmt.storage.model_directory import WEIGHTS_FILE, is_imported_model, load_model, save_inference_profile
from nmt.storage.tensor_file import read_stored_header
from nmt.training.config import RunConfig, TrainingConfig
from nmt.training.drift import DriftProbe, DriftReport
from nmt.training.run_directory import RunDirectory, read_metrics
from nmt.training.run_files import EXAMPLES_FILE, LEARNING_CURVE_FILE, RESULT_FILE, TEST_TRANSLATIONS_FILE
from nmt.training.state import TrainingState
from nmt.translation import Aligner, Translator
from nmt.translation.calibration import select_mode
from nmt.translation.samples import load_sample_sentences
from nmt.visualization.learning_curves import save_learning_curve
from nmt.workflows.inference_tuning import select_inference_profile

logger = logging.getLogger(__name__)
EXAMPLE_COUNT = 3


@dataclass(frozen=True)
class PairCounts:
    read: int
    """The pairs of `data.train` and `data.replay`: the sum of `dropped`, `held_out` and `trained`."""
    dropped: int
    held_out: int
    trained: int
    scored: int
    """The size of the evaluation set."""
    scored_sources_in_training: int
    """The scored pairs whose source is also in the training set. They inflate the scores."""
    scored_pairs_in_training: int
    """The subset of those that is in the training set with the same target."""


def count_pairs(splits: Splits, filter_report: FilterReport) -> PairCounts:
    return PairCounts(
        read=sum(splits.train.statistics.status_counts.values()),
        dropped=sum(reason.pair_count for reason in filter_report.reasons),
        held_out=sum(map(len, splits.held_out.values())),
        trained=filter_report.trained_pair_count,
        scored=len(splits.evaluation_split[1]),
        scored_sources_in_training=splits.scored_overlap.source_count,
        scored_pairs_in_training=splits.scored_overlap.pair_count,
    )


@dataclass(frozen=True)
class TrainingResult:
    output: Path
    split: str
    """The evaluation split: `test`, or `valid` if there is no test set."""
    scores: Scores
    examples: list[tuple[str, str, str]]
    """A few `(source, translation, reference)` triples."""
    steps: int
    seconds: float
    """Wall time until the model was usable."""
    mode: str
    """The lossy optimizations that were used for `scores`, or `exact`."""
    kept_step: int
    """The step of the saved weights, which had the best validation score. 0 denotes the base model."""
    pair_counts: PairCounts
    before: Scores | None = None
    """For a fine-tuning run, the base model's scores on the same split, in `before_mode`."""
    before_mode: str = "exact"
    drift: DriftReport | None = None
    """For a fine-tuning run that keeps the base model's languages, the change of its translations of general text."""
    update_fraction: float = 1.0
    """The fraction of the update from the base weights that the saved weights keep, to satisfy `training.max_drift`."""

    def describe_drift(self) -> list[str]:
        """Return the sentences that describe `drift` and, if it is below 1, `update_fraction`."""
        sentences = [self.drift.describe()] if self.drift else []
        if self.update_fraction < 1:
            sentences.append(
                f"The saved weights keep {self.update_fraction:.0%} of the update, to limit drift (training.max_drift)."
            )
        return sentences

    @property
    def selection_message(self) -> str:
        if self.kept_step:
            return f"The saved weights are from step {self.kept_step:,}, which had the best validation score."
        return "No validation improved on the base model, so its weights are unchanged."

    def describe_overlap(self) -> str:
        """Describe the overlap of the evaluation and training sets, or return "" if there is none."""
        counts = self.pair_counts
        if not counts.scored_sources_in_training:
            return ""
        return (
            f"{counts.scored_sources_in_training:,} of {counts.scored:,} sources are also in the training set, "
            f"{counts.scored_pairs_in_training:,} with the same translation"
        )


def finalize_run(
    config: RunConfig,
    splits: Splits,
    run_directory: RunDirectory,
    state: TrainingState,
    pair_counts: PairCounts,
    drift_probe: DriftProbe | None = None,
) -> TrainingResult:
    """Write the remaining files of `run_directory`, and score its best model as `Translator.load` returns it."""
    if config.model.supports_word_alignment:
        _fit_aligner(run_directory.path, splits.train, config.training)
    _save_inference_profile(config, splits, run_directory.path)

    split, corpus = splits.evaluation_split
    translator = Translator.load(run_directory.path, config.training.device)
    translations = [translation.text for translation in translator.translate(corpus.source_texts)]
    mode = translator.resolve_decoding_config().mode
    scores = Scorer([corpus.targets], config.data.target_lang).score(translations)
    run_directory.write_private_file(TEST_TRANSLATIONS_FILE, "".join(f"{text}\n" for text in translations))
    run_directory.append_metrics("final", split=split, beam=config.search.beam, mode=mode, **asdict(scores))

    metrics = read_metrics(run_directory.path)
    save_learning_curve(run_directory.path / LEARNING_CURVE_FILE, metrics, config.training.metric)
    rows = list(zip(corpus.sources, translations, corpus.targets, strict=True))
    examples = rows[:: max(1, len(rows) // EXAMPLE_COUNT)][:EXAMPLE_COUNT]
    before = next((record for record in metrics if record["event"] == "before"), {})
    validation = read_stored_header(run_directory.path / WEIGHTS_FILE)["validation"]
    result = TrainingResult(
        output=run_directory.path,
        split=split,
        scores=scores,
        examples=examples,
        steps=state.step,
        seconds=round(state.seconds, 1),
        mode=mode,
        kept_step=validation["step"],
        pair_counts=pair_counts,
        before=Scores(**before["scores"]) if before else None,
        before_mode=before.get("mode", "exact"),
        drift=drift_probe.build_report(translator) if drift_probe else None,
        update_fraction=validation.get("update_fraction", 1.0),
    )
    _write_card(translator, config, result)
    _write_result(run_directory, result)
    return result


def _save_inference_profile(config: RunConfig, splits: Splits, model_directory: Path) -> None:
    """Select the model's default mode on the validation set or, for a pretrained model, on the shorter sample."""
    if is_imported_model(model_directory) and load_sample_sentences(config.data.source_lang):
        model, tokenizer, metadata, _ = load_model(model_directory)
        if len(tokenizer.get_target_ids()) == len(tokenizer):  # otherwise, a shortlist of them is worth validating
            mode = select_mode(model, tokenizer, metadata.language_pair, metadata.search)
            save_inference_profile(model_directory, InferenceProfile(mode))
            return
    supports_shortlist = config.model.input_type.is_sentence and not config.training.init_from
    select_inference_profile(
        model_directory, splits.valid, splits.train if supports_shortlist else None, config.training.metric
    )


def _write_result(run_directory: RunDirectory, result: TrainingResult) -> None:
    fields = asdict(result) | {"output": anonymize_path(str(result.output))}
    run_directory.write_private_file(
        EXAMPLES_FILE, json.dumps(fields.pop("examples"), ensure_ascii=False, indent=2) + "\n"
    )
    write_text(run_directory.path / RESULT_FILE, json.dumps(fields, ensure_ascii=False, indent=2) + "\n")


def _fit_aligner(model_directory: Path, corpus: ParallelCorpus, config: TrainingConfig) -> None:
    """Fit the aligner of `model_directory` on `corpus`. It is optional, so a failure only logs a warning."""
    try:
        base_lexicon = AlignerParameters.load(resolve_model(config.init_from)).lexicon if config.init_from else None
        aligner = Aligner.load(model_directory, device=config.device, calibrated=False)
        aligner.fit_parameters((example.pair for example in corpus), base_lexicon).save(model_directory)
    except UserError as error:
        logger.warning(f"The aligner was not fitted. {error}")


def _write_card(translator: Translator, config: RunConfig, result: TrainingResult) -> None:
    text = describe_evaluation_set(config.data, result.split, result.pair_counts.scored)
    if overlap := result.describe_overlap():
        text += f" ({overlap})"
    evaluations = [EvaluationRow(text, config.search.beam, result.mode, result.scores)]
    if result.before:
        evaluations.append(
            EvaluationRow("The same, before fine-tuning", config.search.beam, result.before_mode, result.before)
        )
    history = _describe_history(config, result)
    card = render_model_card(
        translator.metadata, translator.model, translator.tokenizer, history, evaluations, config.training.metric
    )
    write_model_card(result.output, card)


def _describe_history(config: RunConfig, result: TrainingResult) -> Iterator[str]:
    if base_name := config.training.init_from:
        name = base_name if base_name.startswith(HUB_PREFIX) else anonymize_path(str(Path(base_name).expanduser()))
        yield f"Fine-tuned from {format_inline_code(name)}."
        yield from read_attributions(resolve_model(base_name))
    counts = result.pair_counts
    replay_note = (
        f", including replayed pairs of {format_corpus_names(config.data.replay)}" if config.data.replay else ""
    )
    corpus_names = format_corpus_names(config.data.train)
    yield f"Trained for {result.steps:,} steps on {counts.trained:,} pairs of {corpus_names}{replay_note}."
    if counts.read > counts.trained:
        yield f"Of {counts.read:,} pairs read, {counts.dropped:,} were dropped and {counts.held_out:,} held out."
    if result.kept_step < result.steps:
        yield result.selection_message
    yield from result.describe_drift()
