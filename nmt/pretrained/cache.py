"""The cache of converted models, in the `models` subdirectory of the cache directory.

An entry is a model directory that appears by an atomic rename. Entries are exempt from the cache's size limit and are
never evicted, so a model that is in use, or needed offline, is not deleted.
"""

__lazy_modules__ = ["filelock", "nmt.data.cache", "nmt.pretrained.repository"]

import hashlib
import json
import shutil
from pathlib import Path
from urllib.parse import quote

import filelock

from nmt.config.generated import TOKENIZER_FILE
from nmt.data.cache import get_cache_directory
from nmt.errors import UserError
from nmt.io.files import write_text
from nmt.io.hub import CONFIG_FILE, HUB_PREFIX
from nmt.pretrained.repository import HuggingFaceRepository

CONVERSION_VERSION = 1
"""Part of each entry's key. Increment it when a conversion's result changes."""


def is_pretrained_model(name: str | Path) -> bool:
    """Return whether `name` is `hf:OWNER/NAME` or a Hugging Face model directory, rather than one in nmt's format."""
    if str(name).startswith(HUB_PREFIX):
        return True
    directory = Path(name).expanduser()
    try:
        config = json.loads((directory / CONFIG_FILE).read_bytes())
    except OSError:
        return False
    except (ValueError, RecursionError):
        config = None
    # A run directory may contain a CTranslate2 export, whose config.json has no `model_type`.
    return (isinstance(config, dict) and "model_type" in config) or not (directory / TOKENIZER_FILE).exists()


def resolve_model(name: str | Path) -> Path:
    """Return a model directory in nmt's format for `name`: such a directory, a Hugging Face one, or `hf:OWNER/NAME`.

    A pretrained model is converted on first use. `hf:OWNER/NAME` then keeps its revision and needs no network;
    `hf:OWNER/NAME@REVISION` selects another one. A local directory is converted again when its files change.
    """
    if not is_pretrained_model(name):
        return Path(name).expanduser()
    repository = HuggingFaceRepository(name)
    source_directory = get_cache_directory() / "models" / quote(repository.name.replace("/", "--"), safe="")
    if not repository.is_on_hub:
        return _get_or_create_entry(repository, source_directory / _get_entry_name(_hash_file_stats(repository)))
    reference_path = source_directory / f"{quote(repository.requested_revision, safe='')}.ref"
    if reference_path.is_file():
        entry = source_directory / _get_entry_name(reference_path.read_text("utf-8"))
        if entry.is_dir():
            return entry
    entry = _get_or_create_entry(repository, source_directory / _get_entry_name(repository.revision))
    write_text(reference_path, repository.revision)
    return entry


def _get_entry_name(revision: str) -> str:
    return f"{revision}-v{CONVERSION_VERSION}"


def _hash_file_stats(repository: HuggingFaceRepository) -> str:
    """Return a hash of the path of the local `repository`, and of the name, size and mtime of each of its files."""
    paths = sorted(path for path in repository.directory.resolve().iterdir() if path.is_file())
    file_stats = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    return hashlib.sha256(json.dumps(file_stats).encode()).hexdigest()[:32]


def _get_or_create_entry(repository: HuggingFaceRepository, entry: Path) -> Path:
    """Return `entry`, after converting `repository` into it if it is missing. Concurrent processes wait for one."""
    if entry.is_dir():
        return entry
    from nmt.pretrained.importing import import_model

    staging_directory = entry.with_name(f"{entry.name}.partial")
    try:
        get_cache_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        entry.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(entry.with_name(f"{entry.name}.lock")):
            if not entry.is_dir():
                try:
                    staging_directory.mkdir(exist_ok=True)  # a killed process may have left it
                    import_model(repository, staging_directory)
                    staging_directory.rename(entry)
                finally:
                    shutil.rmtree(staging_directory, ignore_errors=True)
    except OSError as error:
        raise UserError(
            f"Cannot convert {repository} into {entry.parent}: {error}. "
            "The cache directory, NMT_CACHE, must be writable and have enough free space."
        ) from error
    return entry
