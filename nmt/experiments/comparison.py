"""`compare`: train the unfinished runs of a sweep, measure all runs, and write the reports."""

import hashlib
import json
import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nmt.config.plugins import execute_plugins
from nmt.data import Splits, TokenizedCorpus, load_splits, train_tokenizer
from nmt.errors import UserError
from nmt.experiments.measurements import measure_run
from nmt.experiments.reports.files import CSV_FILE, HTML_FILE, JSON_FILE, check_report_paths, write_reports
from nmt.experiments.reports.pdf_figures import write_figures
from nmt.experiments.reports.tables import format_table
from nmt.experiments.summary import Comparison, ComparisonSummary, System, summarize_comparison
from nmt.experiments.sweep import UNSET_OUTPUT, SweepRun, build_sweep
from nmt.experiments.training import train_unfinished_runs
from nmt.inputs import InputType, SourceText, get_text
from nmt.ops.devices import resolve_device
from nmt.training.auto_hyperparameters import MIN_BATCH_TOKENS
from nmt.training.checkpoint import compute_data_fingerprints, get_resume_relevant_settings
from nmt.training.distributed import is_distributed_launch

logger = logging.getLogger(__name__)
# Keys that version 0.4 lacks, by suffix. At their defaults they are not hashed, so that its runs are still reused.
UNHASHED_DEFAULTS = {
    "training.dropout": True,
    "training.max_drift": None,
    "training.self_replay": 0,
    "model.output_bias": True,
    "model.scale_embeddings": True,
    ".embedding_norm": False,
    ".feed_forward_bias": True,
    ".gated_feed_forward": False,
    ".head_dim": None,
    ".max_positions": 512,
    ".norm_epsilon": 1e-5,
    ".norm_type": "layer",
    ".relative_buckets": 32,
    ".relative_max_distance": 128,
}


class ComparisonReport(NamedTuple):
    summary: ComparisonSummary
    table: str
    csv: Path
    html: Path

    @property
    def json(self) -> Path:
        return self.csv.with_name(JSON_FILE)


def compare(
    configs: Sequence[str | Path],
    overrides: Mapping[str, Any] | None = None,
    *,
    jobs: int = 1,
    example: str | None = None,
    figures: str | Path | None = None,
) -> ComparisonReport:
    """Train each of `configs`, for every combination of the list values in it and in `overrides`, and report scores.

    All runs use the same data, tokenizer and training limit. `jobs` runs train in parallel and divide the CPU cores.
    `example` is the source sentence of the attention heatmaps. `figures` is a directory for PDF copies of the plots.
    """
    if is_distributed_launch():
        raise UserError(
            "nmt-compare cannot run under torchrun. Run it directly, and use --jobs to train runs in parallel."
        )
    runs = build_sweep(configs, overrides or {})
    baseline_config = runs[0].config
    languages = baseline_config.data.source_lang, baseline_config.data.target_lang
    if jobs > 1 and baseline_config.training.minutes:
        raise UserError(
            f"--jobs must be 1 with training.minutes={baseline_config.training.minutes:g}, but is {jobs}: "
            "parallel runs would not get equal compute time. Set training.steps, or remove --jobs."
        )
    default_output = "runs/compare-{}-{}".format(*languages)
    output_directory = Path(
        default_output if baseline_config.output == UNSET_OUTPUT else baseline_config.output
    ).expanduser()
    check_report_paths(output_directory, (run.config for run in runs))
    splits_by_input_type = _prepare_data(runs)
    splits = splits_by_input_type[baseline_config.model.input_type]
    runs = [
        _assign_output_directory(run, output_directory, splits_by_input_type[run.config.model.input_type])
        for run in runs
    ]
    train_unfinished_runs(runs, jobs)

    split, corpus = splits.evaluation_split
    measurements = defaultdict(list)
    for run_number, run in enumerate(runs, 1):
        logger.info(f"Measuring {run_number} of {len(runs)}: {run.title}")
        execute_plugins(run.plugin_sources)  # the plugins of two configs may register the same name
        run_splits = splits_by_input_type[run.config.model.input_type]
        measurements[run.system].append(
            measure_run(run.config, run_splits, example or _select_median_sentence(run_splits))
        )
    systems = [System(name, seed_runs) for name, seed_runs in measurements.items()]
    method = "{:,} training pairs, one tokenizer, {:g} {} each.".format(
        len(splits.train), *baseline_config.training.training_limit
    )
    exact_match = any(run.config.training.metric == "exact_match" for run in runs)
    summary = summarize_comparison(
        Comparison(systems, corpus.sources, corpus.targets, *languages, split, method, exact_match)
    )

    write_reports(output_directory, summary, has_corpus_example=not example)
    if figures:
        write_figures(Path(figures).expanduser(), summary)
    return ComparisonReport(summary, format_table(summary), output_directory / CSV_FILE, output_directory / HTML_FILE)


def _prepare_data(runs: Sequence[SweepRun]) -> dict[InputType, Splits]:
    """Return the splits for each input type in `runs`, and cache their tokenization outside any run's time."""
    baseline_config = runs[0].config
    splits_by_input_type = {
        input_type: load_splits(baseline_config.data, input_type)
        for input_type in dict.fromkeys(run.config.model.input_type for run in runs)
    }
    corpora = (splits.evaluation_split[1] for splits in splits_by_input_type.values())
    if len({tuple(example.pair for example in corpus) for corpus in corpora}) > 1:
        raise UserError("The models have different input types, so their held-out splits differ. Set data.test.")
    for input_type, splits in splits_by_input_type.items():
        TokenizedCorpus(splits.train, train_tokenizer(splits.train, baseline_config.tokenizer, input_type), input_type)
    return splits_by_input_type


def _assign_output_directory(run: SweepRun, output_directory: Path, splits: Splits) -> SweepRun:
    """Return `run` with its output set to a subdirectory of `output_directory`.

    The directory name ends in a hash of the settings and of `splits`, so an identical run is reused under any system
    name, and a modified run gets a new directory.
    """
    config = run.config
    execute_plugins(run.plugin_sources)  # `compute_data_fingerprints` hashes the code that was last executed
    settings = {
        key: value
        for key, value in get_resume_relevant_settings(config).items()
        if not any(key.endswith(suffix) and value == default for suffix, default in UNHASHED_DEFAULTS.items())
    }
    if config.training.batch_tokens == "auto" and resolve_device(config.training.device).type == "cpu":
        settings["training.batch_tokens"] = MIN_BATCH_TOKENS  # its value on a CPU, and the default in version 0.4
    run_identity = [settings, config.training.training_limit, compute_data_fingerprints(config, splits)]
    digest = hashlib.sha256(json.dumps(run_identity, sort_keys=True).encode()).hexdigest()[:10]
    name = re.sub(r"\W+", "-", run.system)[:80].strip("-")
    output = next(output_directory.glob(f"*-{digest}"), output_directory / f"{name}-seed{config.seed}-{digest}")
    return run._replace(config=config.model_copy(update={"output": str(output)}))


def _select_median_sentence(splits: Splits) -> str | SourceText:
    sources = sorted(splits.evaluation_split[1].source_texts, key=lambda source: len(get_text(source)))
    return sources[len(sources) // 2]
