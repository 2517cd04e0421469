"""The stored format's version, and the migrations that bring older models and checkpoints to the current format.

`tensor_file` applies `MIGRATIONS` to every header that it reads, so other modules see only the current format.
To change the format, increment `FORMAT_VERSION`, append a migration, and add a run to `tests/fixtures/format-N`.
"""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nmt.config.generated import CHECKPOINT_FILE, CONFIG_FILE, has_generated_header
from nmt.config.paths import PATH_TABLE_FILE, redact_paths

type Header = dict[str, Any]

FORMAT_VERSION = 2
"""Version 2 adds imported tokenizers and more settings, and its checksum covers the version."""
SUPPORTED_VERSIONS = tuple(range(1, FORMAT_VERSION + 1))

# The values that reproduce the behavior of a run that predates these settings.
_IMPLIED_SETTINGS: dict[str, dict[str, Any]] = {
    "data": {"cleaning": None, "held_out": {"test": False, "by": "source"}},
    "training": {"adam_factor": 1, "r_drop": 0, "softmax_sample": 0, "metric": "bleu"},
}


class Migration(NamedTuple):
    """An idempotent conversion of the header of `file_name`, for format versions up to `max_version`."""

    file_name: str
    max_version: int
    convert_header: Callable[[Header], Header]


def migrate_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's stored `settings`, with the implied value of each setting that the run predates."""
    return {**settings, **{name: implied | settings.get(name, {}) for name, implied in _IMPLIED_SETTINGS.items()}}


def _add_implied_settings(header: Header) -> Header:
    return header | {"config": migrate_settings(header["config"])}


def _add_batches_per_update(header: Header) -> Header:
    """Default `batches_per_update` to `training.accumulation`: a run without the key had one process."""
    return {"batches_per_update": header["config"]["training"]["accumulation"]} | header


def _add_corpus_weights_fingerprint(header: Header) -> Header:
    """Default the fingerprint of the corpus weights to None, which denotes unweighted corpora."""
    return header | {"fingerprints": {"mix of corpora": None} | header["fingerprints"]}


def _add_resolved_batch_tokens(header: Header) -> Header:
    """Default the state's `batch_tokens` to `training.batch_tokens`, which could not be `auto` without that key."""
    return header | {"progress": {"batch_tokens": header["config"]["training"]["batch_tokens"]} | header["progress"]}


MIGRATIONS = (
    Migration(CHECKPOINT_FILE, 2, _add_implied_settings),
    Migration(CHECKPOINT_FILE, 2, _add_batches_per_update),
    Migration(CHECKPOINT_FILE, 2, _add_corpus_weights_fingerprint),
    Migration(CHECKPOINT_FILE, 2, _add_resolved_batch_tokens),
)
"""Oldest first: each migration receives the output of the earlier ones."""


def migrate_header(header: Header, file_name: str, version: int) -> Header:
    """Convert the `header` of `file_name` from format `version` to the current format."""
    for migration in MIGRATIONS:
        if migration.file_name == file_name and version <= migration.max_version:
            header = migration.convert_header(header)
    return header


def get_checksum_prefix(header_json: str, version: int) -> str:
    """Return the text that the checksum of format `version` covers before the tensors."""
    return header_json if version == 1 else f"{version} {header_json}"


# The remaining migrations are written to the run directory when the run resumes, since they make it shareable.


def find_legacy_private_files(run_directory: Path, file_names: Iterable[str]) -> list[Path]:
    """Return the private `file_names` that a run without a `private` subdirectory stored in `run_directory` itself."""
    if (run_directory / PATH_TABLE_FILE).exists() or not has_generated_header(run_directory / CONFIG_FILE):
        return []
    return [path for name in file_names if (path := run_directory / Path(name).name).is_file()]


def has_unredacted_paths(checkpoint_header: Header) -> bool:
    """Return whether `checkpoint_header` predates path redaction, which also removed `output` from its config."""
    return "output" in checkpoint_header["config"]


def redact_model_header(header: Header, redacted_settings: Mapping[str, Any]) -> Header:
    """Return a model's `header` with any unredacted path replaced by its name in `redacted_settings`."""
    if redact_paths(header["info"]) == header["info"]:
        return header
    return header | {"info": header["info"] | {"model": redacted_settings["model"]}}


def redact_checkpoint_header(
    header: Header, redacted_settings: Mapping[str, Any], fingerprints: Mapping[str, str | None]
) -> Header:
    """Return a checkpoint's `header` with the paths of `redacted_settings`, and the matching `fingerprints`."""
    settings = {key: value for key, value in header["config"].items() if key != "output"}
    settings |= {key: redacted_settings[key] for key in ("plugins", "data", "model")}
    training_paths = {key: redacted_settings["training"][key] for key in ("init_from", "links")}
    settings["training"] = settings["training"] | training_paths
    return header | {"config": settings, "fingerprints": fingerprints}
