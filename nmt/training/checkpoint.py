"""Checkpoints, and the comparison of settings and data that decides whether a run can resume from one."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, Self

from safetensors import SafetensorError
from torch import Tensor

from nmt.config import parse_config
from nmt.config.generated import CHECKPOINT_FILE, make_shareable
from nmt.config.merging import build_nested_dict, flatten_config, merge_configs
from nmt.config.paths import is_same_setting, restore_paths
from nmt.config.plugins import get_plugin_sources
from nmt.data import ParallelCorpus, Splits
from nmt.data.corpus import compute_fingerprint
from nmt.errors import UserError
from nmt.storage.migrations import Header, has_unredacted_paths, redact_checkpoint_header, redact_model_header
from nmt.storage.model_directory import CORRUPT_MODEL_HINT, WEIGHTS_FILE, hash_tokenizer, load_tokenizer
from nmt.storage.tensor_file import load_tensors, read_stored_header, save_tensors
from nmt.tokenization import Tokenizer
from nmt.training.auto_hyperparameters import AUTO_SETTINGS
from nmt.training.config import TRAINING_LIMIT_KEYS, RunConfig
from nmt.training.state import TrainingState

CORPUS_WEIGHTS_KEY = "mix of corpora"
# Data is compared by fingerprint, so its files may move. The training limit is checked separately.
KEYS_IGNORED_ON_RESUME = (
    *("output", "plugins", "data.train", "data.replay", "data.valid", "data.test", "data.columns", "data.encoding"),
    "search.mode",
    *(f"training.{key}" for key in ("device", "cuda_graphs", "compile", "checkpoint_minutes", "tensorboard")),
    *(f"training.{key}" for key in TRAINING_LIMIT_KEYS),
)


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    state: TrainingState
    tokenizer: Tokenizer
    config: RunConfig
    fingerprints: Mapping[str, str | None]
    batches_per_update: int
    metrics_bytes: int  # the size of metrics.jsonl when the checkpoint was saved

    def save(self, run_directory: Path) -> None:
        """Write the checkpoint to `run_directory` atomically."""
        header = {
            "config": make_shareable(self.config.model_dump(mode="json")),
            "budget": self.config.training.training_limit,
            "fingerprints": self.fingerprints,
            "tokenizer_sha256": hash_tokenizer(self.tokenizer.model),
            "progress": asdict(self.state),
            "batches_per_update": self.batches_per_update,
            "metrics_bytes": self.metrics_bytes,
        }
        save_tensors(run_directory / CHECKPOINT_FILE, self.tensors, header)

    @classmethod
    def load(cls, run_directory: Path) -> Self:
        """Load and verify the checkpoint in `run_directory`."""
        hint = (
            "The best model is in a separate file and is not affected. To continue from it, choose another "
            f"`output` and set training.init_from={run_directory}. To restart, pass --overwrite."
        )
        tensors, header = load_tensors(run_directory / CHECKPOINT_FILE, hint)
        return cls(
            tensors,
            TrainingState(**header["progress"]),
            load_tokenizer(run_directory, header["tokenizer_sha256"]),
            _parse_stored_config(header, run_directory),
            header["fingerprints"],
            header["batches_per_update"],
            header["metrics_bytes"],
        )

    def restore_auto_settings(self, config: RunConfig) -> RunConfig:
        """Return `config` with each `auto` hyperparameter replaced by the checkpoint's value."""
        stored_values, config_dict = flatten_config(self.config.model_dump(mode="json")), config.model_dump(mode="json")
        for key, value in flatten_config(config_dict).items():
            if key in AUTO_SETTINGS and value == "auto":
                config_dict = merge_configs(config_dict, build_nested_dict(key, stored_values[key]))
        return parse_config(RunConfig, config_dict)

    def find_differences(self, config: RunConfig, fingerprints: Mapping[str, str | None]) -> list[str]:
        """Return one line for each setting in `config` or entry of `fingerprints` that prevents resuming."""
        stored_values, current_values = get_resume_relevant_settings(self.config), get_resume_relevant_settings(config)
        if stored_values["training.r_drop"] == "auto":  # it may be overridden, since it doubles the memory use mid-run
            stored_values["training.r_drop"] = current_values["training.r_drop"]
        changed_keys = [
            key
            for key in stored_values | current_values
            if not is_same_setting(key, stored_values.get(key), current_values.get(key))
        ]
        changed_data_keys = [key for key, digest in fingerprints.items() if self.fingerprints[key] != digest]
        return [
            *(f"  {key} was {stored_values.get(key)} and is now {current_values.get(key)}" for key in changed_keys),
            *(
                f"  the {key if key == CORPUS_WEIGHTS_KEY else f'text of {key}'} has changed"
                for key in changed_data_keys
            ),
        ]


def read_checkpoint_config(run_directory: Path) -> RunConfig:
    """Return the config of the checkpoint in `run_directory` from its header. `Checkpoint.load` verifies it later."""
    try:
        return _parse_stored_config(read_stored_header(run_directory / CHECKPOINT_FILE), run_directory)
    except (SafetensorError, UserError, LookupError, ValueError, TypeError):
        return Checkpoint.load(run_directory).config  # verifies the checksum, so the error names the actual cause


def _parse_stored_config(header: Header, run_directory: Path) -> RunConfig:
    return parse_config(RunConfig, restore_paths(header["config"], run_directory) | {"output": str(run_directory)})


def redact_legacy_headers(run_directory: Path, config: RunConfig, fingerprints: Mapping[str, str | None]) -> None:
    """Rewrite a legacy checkpoint and model in `run_directory` with the redacted paths of `config`.

    A resumed run does not necessarily save either file again, so the absolute paths would otherwise remain.
    """
    checkpoint_path, weights_path = run_directory / CHECKPOINT_FILE, run_directory / WEIGHTS_FILE
    if not has_unredacted_paths(read_stored_header(checkpoint_path)):
        return
    redacted_settings = make_shareable(config.model_dump(mode="json"))
    if weights_path.exists():
        tensors, header = load_tensors(weights_path, CORRUPT_MODEL_HINT)
        if (redacted_header := redact_model_header(header, redacted_settings)) != header:
            save_tensors(weights_path, tensors, redacted_header)
    tensors, header = load_tensors(checkpoint_path, CORRUPT_MODEL_HINT)
    save_tensors(checkpoint_path, tensors, redact_checkpoint_header(header, redacted_settings, fingerprints))


def get_resume_relevant_settings(config: RunConfig) -> dict[str, Any]:
    """Return the settings of `config` that must not change on resuming, by dotted key."""
    settings = flatten_config(config.model_dump(mode="json"))
    return {key: value for key, value in settings.items() if not key.startswith(KEYS_IGNORED_ON_RESUME)}


def compute_data_fingerprints(
    config: RunConfig, splits: Splits, stored_settings: Mapping[str, Any] | None = None
) -> dict[str, str | None]:
    """Return the hashes of `splits`, of the executed plugin code and of the corpus weights, by config key.

    Image paths start with `data.source_folder`. With `stored_settings`, their value of that key is hashed instead, so
    that the hash does not depend on the working directory.
    """
    corpora: dict[str, ParallelCorpus | None] = {
        "data.train": splits.train,
        "data.valid": splits.valid,
        "data.test": splits.test,
    }
    directory = config.data.source_folder
    stored_directory = stored_settings["data"].get("source_folder") if stored_settings else directory
    hashes = {
        key: _hash_corpus(corpus, directory, stored_directory) if corpus else None for key, corpus in corpora.items()
    }
    plugin_code = b"".join(source for plugin in config.plugins for source in get_plugin_sources([plugin]).values())
    sizes_and_weights = [(subcorpus.pair_count, subcorpus.weight) for subcorpus in splits.train.subcorpora]
    corpus_weights = json.dumps(sizes_and_weights) if any(weight != 1 for _, weight in sizes_and_weights) else None
    return hashes | {"plugins": hashlib.sha256(plugin_code).hexdigest(), CORPUS_WEIGHTS_KEY: corpus_weights}


def _hash_corpus(corpus: ParallelCorpus, directory: str | None, stored_directory: str | None) -> str:
    if not (directory and stored_directory) or directory == stored_directory:
        return corpus.get_fingerprint()
    prefix, stored_prefix = (os.path.join(path, "") for path in (directory, stored_directory))  # noqa: PTH118
    return compute_fingerprint(
        example._replace(source=stored_prefix + example.source.removeprefix(prefix))
        if example.source.startswith(prefix)
        else example
        for example in corpus
    )
