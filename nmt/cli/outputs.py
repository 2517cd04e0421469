"""Output streams of the commands, and checks that an output neither overwrites an input nor has a wrong extension."""

__lazy_modules__ = ["nmt.formats.identification", "nmt.io.compression"]

import os
import re
import stat
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from nmt.cli.common import redirect_to_null
from nmt.errors import UserError
from nmt.formats.identification import TEXT, identify_extension
from nmt.io.compression import get_uncompressed_extension, open_compressed_output

_MODEL_FILE_PATTERNS = "*.safetensors", "tokenizer.model", "config.yaml", "result.json"
_STANDARD_INPUT, _STANDARD_OUTPUT = 0, 1


@contextmanager
def open_output(path: Path | None, has_other_outputs: bool = False) -> Iterator[Callable[[bytes], None]]:
    """Yield a function that writes to `path`, which is replaced atomically on success, or to standard output if None.

    The extension of `path` selects the compression. With `has_other_outputs`, a broken pipe discards the remaining data
    instead of raising, so that the command completes its other outputs.
    """
    with open_compressed_output(path) if path else nullcontext(sys.stdout.buffer) as stream:
        is_streaming = path is None or (path.exists() and not path.is_file())

        def write_output(data: bytes) -> None:
            try:
                stream.write(data)
                if is_streaming:
                    stream.flush()
            except BrokenPipeError:
                if not has_other_outputs:
                    raise
                redirect_to_null(stream.fileno())

        yield write_output


def check_output_format(path: Path | None, option: str, content: str, compatible_formats: Container[str] = ()) -> None:
    """Raise `UserError` if the extension of `path` declares a format that is not in `compatible_formats`.

    `content` describes what `option` writes. An extension that declares no format is always accepted.
    """
    declared_format = identify_extension(get_uncompressed_extension(path)) if path else TEXT
    if declared_format != TEXT and declared_format not in compatible_formats:
        raise UserError(
            f"The extension of {path} declares {declared_format}, but {option} writes {content}. "
            "Use a matching extension."
        )


def list_model_files(model_directories: Iterable[str | Path | None]) -> list[Path]:
    directories = [Path(directory).expanduser() for directory in model_directories if directory]
    return [path for directory in directories for pattern in _MODEL_FILE_PATTERNS for path in directory.glob(pattern)]


def list_heatmap_files(directory: Path | None, extension: str) -> list[Path]:
    """Return the existing heatmap files with `extension` in `directory`, which `--heatmaps` may overwrite."""
    paths = directory.glob(f"*.{extension}") if directory else ()
    return [path for path in paths if re.fullmatch(r"\d{4,}(-\d+)?", path.stem)]


def check_outputs_are_not_inputs(
    inputs: Iterable[str | Path | None],
    outputs: Mapping[str, Iterable[Path | None]],
    reads_standard_input: bool = False,
) -> None:
    """Raise `UserError` if standard output, or a path in `outputs` (by option), is the same file as an input.

    Files are compared by device and inode, which covers symbolic links, hard links and redirections. None is skipped.
    """
    input_ids = {
        _get_file_id(path)
        for input_path in filter(None, inputs)
        for path in (Path(input_path), _expand_user(input_path))
    }
    input_ids = (input_ids | {_get_file_id(_STANDARD_INPUT)} if reads_standard_input else input_ids) - {None}
    for option, paths in outputs.items():
        for path in filter(None, paths):
            if _get_file_id(path) in input_ids:
                raise UserError(f"{path} is also an input. Set {option} to a different path.")
    if _get_file_id(_STANDARD_OUTPUT) in input_ids:
        raise UserError("Standard output is redirected to a file that is also an input. Use a different file.")


def _expand_user(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises if `~name` is an unknown user)


def _get_file_id(file: Path | int) -> tuple[int, int] | None:
    """Return the (device, inode) of `file`, a path or descriptor, or None if it is not a regular file."""
    with suppress(OSError, ValueError):
        # Resolved as in `open_atomic`: `missing/../a.txt` cannot be opened, but would be written as `a.txt`.
        file_status = os.fstat(file) if isinstance(file, int) else (file if file.exists() else file.resolve()).stat()
        if stat.S_ISREG(file_status.st_mode):
            return file_status.st_dev, file_status.st_ino
    return None
