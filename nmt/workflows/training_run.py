"""A complete training run: data loading, tokenizer training, model training and finalization."""

import logging
import time
from collections.abc import Mapping
from dataclasses import asdict
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nmt.config import parse_config
from nmt.data import Splits, get_sample_data_config, load_splits, train_tokenizer
from nmt.data.preprocessing.filter_report import FilterReport
from nmt.errors import UserError
from nmt.evaluation import Scorer
from nmt.models.consistency import check_incremental_decoding
from nmt.ops.devices import resolve_dtype
from nmt.placeholders import infer_protection_level
from nmt.pretrained import resolve_model
from nmt.storage.metadata import ModelMetadata
from nmt.storage.model_directory import SavedModel
from nmt.storage.tensor_file import save_tensors
from nmt.tokenization import Tokenizer
from nmt.training.checkpoint import Checkpoint
from nmt.training.config import RunConfig
from nmt.training.config_loading import load_config
from nmt.training.distributed import DistributedContext, init_distributed
from nmt.training.drift import DriftProbe
from nmt.training.fine_tuning import (
    FineTuningValidator,
    check_direction_was_learned,
    find_other_base_direction,
    load_base_model,
    load_stored_base_weights,
)
from nmt.training.loop import TrainingLoop, run_worker_loop
from nmt.training.memory import release_free_memory
from nmt.training.run_directory import OVERWRITE_HINT, RunDirectory, read_restored_settings
from nmt.training.run_files import BASE_WEIGHTS_FILE, DROPPED_PAIRS_FILE, check_input_files
from nmt.training.state import TrainingState
from nmt.training.trainer import Trainer
from nmt.training.validation import Validator
from nmt.translation import Translator
from nmt.translation.calibration import CalibrationCache
from nmt.workflows.finalization import PairCounts, TrainingResult, count_pairs, finalize_run

logger = logging.getLogger(__name__)
PROTECTION_SAMPLE_SIZE = 20_000


def train(config: str | Path, overrides: Mapping[str, Any] | None = None, *, overwrite: bool = False) -> TrainingResult:
    """Train or resume the run of the YAML file or preset `config`, with `overrides` (by dotted key) applied.

    With `overwrite`, an existing run in the output directory is replaced.
    """
    start_time = time.monotonic()
    with init_distributed().propagate_errors():
        return run_training(load_config(config, overrides), start_time, overwrite)


def run_training(run_config: RunConfig, start_time: float, overwrite: bool = False) -> TrainingResult:
    """Train or resume `run_config`. `training.minutes` counts from `start_time`, a `time.monotonic` value."""
    distributed = init_distributed()
    with distributed.propagate_errors():
        device = distributed.resolve_device(run_config.training.device)  # report a missing GPU before loading the data
        check_incremental_decoding(run_config.model)
        run_config = _restore_run_config(run_config, distributed, overwrite)
        splits = load_splits(run_config.data, run_config.model.input_type)
        corpus_identity = splits.train.get_fingerprint(), *splits.train.subcorpora
        _check_ranks_agree("data.train", corpus_identity, distributed)
        _check_ranks_agree("training.device", device.type, distributed)
        _check_ranks_agree("training.precision", resolve_dtype(run_config.training.precision, device), distributed)
        if not distributed.is_main_process:
            return run_worker_loop(distributed.broadcast_object(None).create_trainer(splits, distributed))
        result = _run_main_process(run_config, splits, distributed, start_time, overwrite)
        distributed.all_gather_object(result)
        return result


def _check_ranks_agree(key: str, value: object, distributed: DistributedContext) -> None:
    """Raise `UserError` on every rank unless `value`, which the setting `key` resolves to, is equal on all ranks."""
    values = distributed.all_gather_object(value)
    for rank, rank_value in enumerate(values):
        if rank_value != values[0]:
            raise UserError(
                f"{key} must be equal on all ranks, but is {values[0]!s:.80} on rank 0 "
                f"and {rank_value!s:.80} on rank {rank}."
            )


def _restore_run_config(run_config: RunConfig, distributed: DistributedContext, overwrite: bool) -> RunConfig:
    """Return `run_config` with the stored settings that a resumed run keeps, which only rank 0 can read."""
    settings = distributed.broadcast_object(
        read_restored_settings(run_config, overwrite) if distributed.is_main_process else None
    )
    sections = {name: getattr(run_config, name).model_copy(update=values) for name, values in settings.items()}
    return run_config.model_copy(update=sections)


def _run_main_process(
    run_config: RunConfig, splits: Splits, distributed: DistributedContext, start_time: float, overwrite: bool
) -> TrainingResult:
    check_input_files(run_config, splits)
    run_directory = RunDirectory(run_config, splits)
    with run_directory.acquire_lock():
        checkpoint = run_directory.find_checkpoint(overwrite)
        if run_directory.is_finished(checkpoint):
            raise UserError(
                f"Nothing was trained: the run in {run_directory.path} is finished. "
                f"To continue it, increase training.steps, training.epochs or training.minutes. {OVERWRITE_HINT}"
            )
        training_state, pair_counts, drift_probe = _train_model(
            run_directory.config, splits, distributed, run_directory, checkpoint, start_time
        )
        if run_config.training.init_from:
            release_free_memory()  # the trainer is in a reference cycle, and holds several copies of the model
        return finalize_run(run_config, splits, run_directory, training_state, pair_counts, drift_probe)


class _TrainerInitialization(NamedTuple):
    """The trainer arguments that rank 0 broadcasts. `settings` is a dict, since plugin types cannot be pickled."""

    settings: dict[str, Any]
    tokenizer: Tokenizer
    weights: Mapping[str, Tensor] | None = None  # of the base model
    state: dict[str, Tensor] | None = None  # this field and the following ones come from the checkpoint
    step: int = 0
    batches_per_update: int | None = None
    batch_tokens: int | None = None

    def create_trainer(self, splits: Splits, distributed: DistributedContext) -> Trainer:
        run_config = parse_config(RunConfig, self.settings)
        trainer = Trainer(
            run_config,
            self.tokenizer,
            splits.train,
            distributed,
            self.batches_per_update,
            self.weights,
            self.batch_tokens,
        )
        if self.state:
            trainer.restore_state(self.state, self.step)
            self.state.clear()  # free the checkpoint's tensors
        return trainer


def _train_model(
    run_config: RunConfig,
    splits: Splits,
    distributed: DistributedContext,
    run_directory: RunDirectory,
    checkpoint: Checkpoint | None,
    start_time: float,
) -> tuple[TrainingState, PairCounts, DriftProbe | None]:
    base_model = load_base_model(run_config) if run_config.training.init_from and not checkpoint else None
    training_state, settings = checkpoint.state if checkpoint else TrainingState(), run_config.model_dump(mode="json")
    if checkpoint:
        initialization = _TrainerInitialization(
            settings,
            checkpoint.tokenizer,
            load_stored_base_weights(run_config) if run_config.training.init_from else None,
            state=checkpoint.tensors,
            step=training_state.step,
            batches_per_update=checkpoint.batches_per_update,
            batch_tokens=training_state.batch_tokens,
        )
    elif base_model:
        initialization = _TrainerInitialization(settings, base_model.tokenizer, base_model.model.state_dict())
    else:
        initialization = _TrainerInitialization(
            settings, train_tokenizer(splits.train, run_config.tokenizer, run_config.model.input_type)
        )
    tokenizer = initialization.tokenizer
    trainer = distributed.broadcast_object(initialization).create_trainer(splits, distributed)
    if run_config.data.train == get_sample_data_config().train:
        logger.info("The data is the synthetic sample. To use a corpus, set data.train and its languages.")
    filter_report = FilterReport(run_config.data, splits.train.statistics, trainer.batch_sampler, tokenizer)
    filter_report.check_dropped_fraction()
    if filter_report.reasons:
        logger.info(f"{filter_report.format_summary()} Examples: {run_directory.path / DROPPED_PAIRS_FILE}")
    for line in filter_report.format_corpus_mix(splits.train.sources):
        logger.info(line)
    arguments = _resolve_protection_level(run_config, splits), tokenizer, splits.valid, trainer.device
    validator = (
        FineTuningValidator(*arguments, training_state) if run_config.training.init_from else Validator(*arguments)
    )
    process_note = f", in {distributed.world_size} processes" if distributed.world_size > 1 else ""
    logger.info(
        f"{filter_report.trained_pair_count:,} training pairs, a vocabulary of {len(tokenizer):,} tokens, "
        f"{len(trainer.optimizer.weights):,} parameters; {str(trainer.dtype).removeprefix('torch.')} on "
        f"{trainer.device}{process_note}; writing to {run_directory.path}"
    )
    loop = TrainingLoop(trainer, validator, run_directory, training_state, start_time)
    # Modify the run directory only after every check has passed.
    run_directory.initialize_files(tokenizer, checkpoint, filter_report.format_examples())
    drift_probe = None
    if isinstance(validator, FineTuningValidator):
        base_weights = initialization.weights
        if base_model:
            _score_base_model(base_model, validator.translator.metadata, trainer.device, splits, run_directory)
            base_weights = _store_base_weights(run_config, trainer, base_model, run_directory)
        if base_weights:
            release_free_memory()
            validator.track_drift(base_weights)
        drift_probe = validator.drift_probe
        del base_model, base_weights, initialization  # frees a copy of the weights
    if checkpoint:
        logger.info(f"Resuming at step {training_state.step:,}.")
        if run_directory.extends_training_limit(checkpoint):
            training_state.ended, training_state.stale_validations = False, 0
            training_state.validated_share = loop.schedule.get_progress_fraction(training_state)
    if not training_state.ended:
        loop.run()
    if run_config.training.init_from:
        check_direction_was_learned(run_config, tokenizer)
    return training_state, count_pairs(splits, filter_report), drift_probe


def _resolve_protection_level(run_config: RunConfig, splits: Splits) -> RunConfig:
    if run_config.search.protect != "auto":
        return run_config
    examples = chain(splits.valid, islice(splits.train, PROTECTION_SAMPLE_SIZE))
    level = infer_protection_level(example.pair for example in examples)
    return run_config.model_copy(update={"search": run_config.search.model_copy(update={"protect": level})})


def _score_base_model(
    base_model: SavedModel, metadata: ModelMetadata, device: torch.device, splits: Splits, run_directory: RunDirectory
) -> None:
    """Log the scores of `base_model` with the evaluation split and the `metadata` of the final evaluation.

    A pretrained model runs in the mode that it has in `nmt-translate`, since fp32 would take longer than training.
    """
    base_name, (split, corpus) = str(run_directory.config.training.init_from), splits.evaluation_split
    calibration = CalibrationCache.open(base_name, resolve_model(base_name))
    translator = Translator(base_model.model.to(device), base_model.tokenizer, metadata, calibration=calibration)
    mode = translator.resolve_decoding_config(mode=None if calibration else "exact").mode
    translations = [translation.text for translation in translator.translate(corpus.source_texts, mode=mode)]
    scores, mode = Scorer([corpus.targets], metadata.target_lang).score(translations), mode if calibration else "exact"
    languages = base_model.metadata.model_dump(include={"source_lang", "target_lang"})
    run_directory.append_metrics("before", split=split, scores=asdict(scores), mode=mode, **languages)
    logger.info(f"Before fine-tuning: {split} BLEU {scores.bleu:.2f}, chrF {scores.chrf:.2f} ({mode})")


def _store_base_weights(
    run_config: RunConfig, trainer: Trainer, base_model: SavedModel, run_directory: RunDirectory
) -> dict[str, Tensor] | None:
    """Save and return the weights of `base_model` in the run's architecture, unless the run has no use for them."""
    has_drift = run_config.model.input_type.is_sentence and not find_other_base_direction(
        run_config, base_model.tokenizer
    )
    if not (has_drift or run_config.training.requires_base_weights):
        return None
    initial_weights = trainer.optimizer.get_model_state(use_ema=False)
    shared_weights = base_model.model.cpu().state_dict()
    weights = (
        shared_weights
        if shared_weights.keys() == initial_weights.keys()
        else {name: tensor.to("cpu", copy=True) for name, tensor in initial_weights.items()}
    )
    save_tensors(run_directory.path / BASE_WEIGHTS_FILE, weights, {})
    return weights
