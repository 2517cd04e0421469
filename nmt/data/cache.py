"""A disk cache of preprocessing results, keyed by a hash of their inputs.

An entry is one file: a SHA-256 checksum followed by the content. The cache never affects results: an entry that is
missing, corrupt or cannot be written is recomputed.
"""

import hashlib
import json
import logging
import os
import shutil
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import filelock
import sentencepiece

from nmt.errors import UserError
from nmt.io.files import hash_file, open_atomic

logger = logging.getLogger(__name__)

DEFAULT_MAX_GIGABYTES = 10
_ENTRY_SUFFIX = ".nmt-cache"
_CACHE_DIRECTORY_HINT = "Set NMT_CACHE to a writable directory with enough free space."


def get_cache_directory() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "nmt")
    return Path(os.path.expanduser(os.environ.get("NMT_CACHE") or default))  # noqa: PTH111 (HOME may be unset)


def open_cached_file(key: Any, content: Iterable[bytes]) -> IO[bytes]:
    """Return a file positioned at the content for the JSON-serializable `key`. `content` is consumed only on a miss.

    The open file remains readable if the cache directory is deleted.
    """
    max_bytes = _get_size_limit()
    key_hash = hashlib.sha256(json.dumps([_get_code_version(), key]).encode()).hexdigest()[:32]
    path = get_cache_directory() / f"{key_hash}{_ENTRY_SUFFIX}"
    with _lock_entry(path):
        if cached_file := _open_if_valid(path):
            return cached_file
        temporary_file = create_temporary_file(content)
        try:
            _store_entry(temporary_file, path)
            _prune_cache(path, max_bytes)
        except (UserError, OSError) as error:
            reason = getattr(error.__cause__ or error, "strerror", error)
            logger.warning(
                f"Cannot write to {path.parent} ({reason}), so the result is not cached. {_CACHE_DIRECTORY_HINT}"
            )
        temporary_file.seek(0)
        return temporary_file


def create_temporary_file(content: Iterable[bytes]) -> IO[bytes]:
    """Return a temporary file that holds `content`. It is created in the cache directory, since /tmp may be a tmpfs."""
    try:
        file = tempfile.TemporaryFile(dir=_create_cache_directory())  # noqa: SIM115
    except OSError:
        file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        file.writelines(content)
        file.seek(0)
    except BaseException as error:
        with suppress(OSError):
            file.close()
        if isinstance(error, OSError) and error.errno:  # decompression errors from `content` have no errno
            raise UserError(
                f"Cannot prepare the corpus in {get_cache_directory()}: {error.strerror}. {_CACHE_DIRECTORY_HINT}"
            ) from error
        raise
    return file


@cache
def _get_code_version() -> list[str]:
    """Return the library versions and source hashes that affect preprocessing. They are included in every cache key."""
    package = Path(__file__).parents[1]
    modules = sorted(
        path
        for layer in ("data", "formats", "inputs", "io", "text", "tokenization")
        for path in package.glob(f"{layer}/**/*.py")
    )
    return [unicodedata.unidata_version, sentencepiece.__version__, *map(hash_file, modules)]


def _get_size_limit() -> float:
    gigabytes = os.environ.get("NMT_CACHE_GB") or DEFAULT_MAX_GIGABYTES
    with suppress(ValueError):
        if float(gigabytes) >= 0:
            return float(gigabytes) * 1e9
    raise UserError(f"NMT_CACHE_GB should be a non-negative number of gigabytes, but is {gigabytes!r:.80}.")


def _create_cache_directory() -> Path:
    get_cache_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    return get_cache_directory()


@contextmanager
def _lock_entry(path: Path) -> Iterator[None]:
    """Lock the entry at `path`, so that one process computes it. If locking fails, each does: writes are atomic."""
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            stack.enter_context(filelock.FileLock(_create_cache_directory() / f"{path.name}.lock", mode=0o600))
        yield


def _compute_checksum(file: Any, path: Path) -> bytes:
    return hashlib.file_digest(file, lambda: hashlib.sha256(path.name.encode())).digest()


def _open_if_valid(path: Path) -> IO[bytes] | None:
    with suppress(OSError), ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        expected_checksum = file.read(hashlib.sha256().digest_size)
        if _compute_checksum(file, path) == expected_checksum:
            file.seek(len(expected_checksum))
            with suppress(OSError):
                os.utime(path)  # the modification time orders LRU eviction
            stack.pop_all()
            return file
    return None


def _store_entry(file: IO[bytes], path: Path) -> None:
    with open_atomic(_create_cache_directory() / path.name, private=True) as stream:
        stream.write(_compute_checksum(file, path))
        file.seek(0)
        shutil.copyfileobj(file, stream)


def _prune_cache(newest_entry: Path, max_bytes: float) -> None:
    """Evict least recently used files, including partial writes, down to `max_bytes`. Keep `newest_entry`."""
    file_stats = {}
    for path in newest_entry.parent.glob(f"*{'[0-9a-f]' * 32}{_ENTRY_SUFFIX}*"):
        with suppress(OSError):  # another process may have evicted it
            file_stats[path] = path.stat()
    excess_bytes = sum(stat.st_size for stat in file_stats.values()) - max_bytes
    for path in sorted(file_stats, key=lambda path: file_stats[path].st_mtime):
        if excess_bytes > 0 and not path.name.startswith(newest_entry.name):
            with suppress(OSError):
                path.unlink()
                excess_bytes -= file_stats[path].st_size
