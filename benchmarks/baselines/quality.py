"""Measure Eole's BLEU and training time with tuned hyperparameters, as a baseline for nmt's training runs."""

import random
import shutil
from pathlib import Path

import sentencepiece
from sacrebleu import BLEU

from baselines import eole
from baselines.corpus import read_lines, write_lines
from baselines.process import ALLOCATOR_ENVIRONMENT, ProcessResult
from baselines.recipes import Recipe

# By default Eole stops when its best hypothesis finishes, which favors short outputs. `ratio` extends the search.
SEARCH_CONFIGS = [
    {"beam_size": 4, "ratio": ratio, "alpha": alpha} for ratio, alpha in ((0, 1), (1.5, 1), (1.5, 1.2), (1.5, 1.5))
]


def prepare_corpus(recipe: Recipe, corpus_directory: Path, work_directory: Path) -> list[str]:
    """Write the training files to `work_directory`, train a tokenizer if it has none, and return the vocabulary."""
    langs = (recipe.source_lang, recipe.target_lang)
    pairs = list(zip(*(read_lines(corpus_directory / "train", lang) for lang in langs), strict=True))
    random.Random(1).shuffle(pairs)  # Eole shuffles only within a bucket
    for lang, lines in zip(langs, zip(*pairs, strict=True), strict=True):
        write_lines(work_directory / f"train.{lang}", lines)
    if not (work_directory / "tokenizer.model").exists():
        sentencepiece.set_random_generator_seed(1)
        files = [work_directory / f"train.{lang}" for lang in langs]
        sentencepiece.SentencePieceTrainer.train(
            input=files, model_prefix=work_directory / "tokenizer", num_threads=1, minloglevel=2, **recipe.sentencepiece
        )
    tokenizer = sentencepiece.SentencePieceProcessor(model_file=str(work_directory / "tokenizer.model"))
    return [tokenizer.id_to_piece(index) for index in range(tokenizer.eos_id() + 1, len(tokenizer))]


def format_training_time(process_result: ProcessResult, steps: int) -> str:
    """Format the training time. The step time is that of the second half; slower early steps count as overhead."""
    reports = process_result.parse_matches(eole.STEP_LOG_PATTERN)
    (middle_time, middle_step, *_), (end_time, end_step, *_) = reports[(len(reports) - 1) // 2], reports[-1]
    step_seconds = (end_time - middle_time) / (end_step - middle_step)
    return (
        f"{steps:,} steps took {process_result.seconds:,.1f} s, excluding tokenizer training: "
        f"{step_seconds:.4f} s per step, and {process_result.seconds - step_seconds * steps:.1f} s overhead. "
        f"Peak memory {process_result.peak_bytes / 2**20:,.0f} MiB."
    )


def report_training(recipe: Recipe, corpus_directory: Path, work_directory: Path, command: str, steps: int) -> None:
    vocabulary = prepare_corpus(recipe, corpus_directory, work_directory)
    shutil.rmtree(work_directory / str(eole.TRAINING_CONFIG["model_path"]), ignore_errors=True)
    result = eole.run_training(command, work_directory, vocabulary, recipe.build_config(steps), ALLOCATOR_ENVIRONMENT)
    print(format_training_time(result, steps), flush=True)


def report_scores(recipe: Recipe, corpus_directory: Path, work_directory: Path, command: str) -> None:
    """Print the validation BLEU of each of `SEARCH_CONFIGS`, and the test BLEU of the best one."""

    def compute_bleu(split: str, search: dict[str, float]) -> float:
        translations = eole.translate_file(
            command, work_directory, corpus_directory / f"{split}.{recipe.source_lang}", search
        )
        bleu = BLEU()
        result = bleu.corpus_score(translations, [read_lines(corpus_directory / split, recipe.target_lang)])
        print(f"{split} {search}: {result} {bleu.get_signature()}", flush=True)
        return result.score

    valid_split, test_split = recipe.evaluation_splits
    compute_bleu(test_split, max(SEARCH_CONFIGS, key=lambda search: compute_bleu(valid_split, search)))
