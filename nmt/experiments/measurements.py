"""Measurements of a finished run. Throughput is measured at report time, so that all runs use the same hardware."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from nmt.data import ParallelCorpus, Splits
from nmt.experiments.summary import AttentionExample, RunMeasurements
from nmt.inputs import ImageInput, SourceText, get_text
from nmt.inputs.images import parse_image_path
from nmt.models import Seq2Seq, TokenBatch
from nmt.ops.allocator import configure_allocator_and_kernel_cache
from nmt.ops.pytree import iterate_tensors
from nmt.training import RunConfig
from nmt.training.run_directory import read_metrics
from nmt.training.trainer import Trainer
from nmt.training.validation import compute_mean_loss
from nmt.translation import Translator

WARM_UP_SENTENCE_COUNT = 30
TIMED_SENTENCE_COUNT = 300
TIMED_STEP_COUNT = 5
CACHE_LENGTH = 20


def measure_run(config: RunConfig, splits: Splits, example: str | SourceText) -> RunMeasurements:
    """Return the measurements of the run in `config.output` on `splits`, with its attention on `example`."""
    model_directory, (_, corpus) = Path(config.output), splits.evaluation_split
    translator, records = Translator.load(model_directory, config.training.device), read_metrics(model_directory)
    step_count = max(record.get("step", 0) for record in records)
    configure_allocator_and_kernel_cache()  # as in training, so that all runs are measured in the same state
    return RunMeasurements(
        seed=config.seed,
        hypotheses=[translation.text for translation in translator.translate(corpus.source_texts, mode="exact")],
        perplexity=float(torch.tensor(compute_mean_loss(translator, corpus)).exp()),
        parameters=sum(parameter.numel() for parameter in translator.model.parameters()),
        updates=step_count,
        training_speed=_measure_training_speed(config, translator, splits.train, step_count // 2),
        decoding_speed=_measure_decoding_speed(translator, corpus.source_texts),
        cache_bytes=measure_cache_bytes(translator.model),
        records=records,
        example=_build_attention_example(translator, example),
    )


def _measure_decoding_speed(translator: Translator, sources: Sequence[str | SourceText]) -> float:
    """Return the sentences per second of `translator` on an evenly spaced sample of `sources`."""
    sample = sources[:: -(-len(sources) // TIMED_SENTENCE_COUNT)]
    translator.translate(sample[:WARM_UP_SENTENCE_COUNT], mode="exact")
    start_time = time.perf_counter()
    translator.translate(sample, mode="exact")
    return len(sample) / (time.perf_counter() - start_time)


def _measure_training_speed(
    config: RunConfig, translator: Translator, training_corpus: ParallelCorpus, step: int
) -> float:
    """Return the median tokens per second of `TIMED_STEP_COUNT` training steps, starting at `step`.

    The steps run twice and only the second pass counts, which excludes kernel compilation.
    """
    trainer = Trainer(config, translator.tokenizer, training_corpus)
    for _ in range(2):
        trainer.restore_state(trainer.state_dict(), step)
        speeds = []
        for _ in range(TIMED_STEP_COUNT):
            start_time = time.perf_counter()
            update = trainer.train_step(learning_rate=trainer.hyperparameters.peak_learning_rate)
            update.is_applied.item()  # synchronizes the CUDA device
            speeds.append(update.token_count / (time.perf_counter() - start_time))
    return statistics.median(speeds)


@torch.inference_mode()
def measure_cache_bytes(model: Seq2Seq) -> int:
    """Return the size of `model`'s decoder caches for `CACHE_LENGTH` source tokens and as many decoding steps."""
    special_ids = model.special_ids
    source = TokenBatch.pack([[special_ids.unk] * (CACHE_LENGTH - 1)], special_ids, model.device)
    cache, state = model.encode_and_init_state(source)
    for _ in range(CACHE_LENGTH):
        _, state, _ = model.decode_step(torch.tensor([special_ids.bos], device=model.device), cache, state)
    return sum(tensor.nbytes for tensor in iterate_tensors((cache, state)))


def _build_attention_example(translator: Translator, sentence: str | SourceText) -> AttentionExample:
    has_attention, tokenizer = translator.model.config.has_attention, translator.tokenizer
    (translation,) = translator.translate([sentence], alignments=has_attention, split_sentences=False, mode="exact")
    if translation.segments and (alignment := translation.segments[0].alignment):
        # The source of an image model is a path, of which a report shows only the file name.
        text = get_text(sentence)
        label = parse_image_path(text).name if isinstance(translator.model.config.input_type, ImageInput) else text
        source = alignment.source_tokens if alignment.has_links else [label]
        return AttentionExample(source, alignment.target_tokens, alignment.weights, alignment.levels)
    token_ids = tokenizer.encode_pairs([(get_text(sentence), translation.text)])
    source, target = (tokenizer.convert_ids_to_tokens(ids) for (ids,) in token_ids)
    return AttentionExample(source, target, None)
