"""The model in CTranslate2's format, from which both baselines take their weights, and its tokenizer."""

import struct
import subprocess
import sys
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
from sentencepiece import SentencePieceProcessor

LINES_PER_TOKENIZER_THREAD = 256
DTYPES = ("float32", "int8", "int16", "int32")  # by CTranslate2's type id


def export_model(model_directory: str, output_directory: Path) -> SentencePieceProcessor:
    command = [sys.executable, "-c", "from nmt.cli.convert import main; main()"]  # nmt-convert, without installing it
    subprocess.run([*command, model_directory, output_directory, "--to", "ctranslate2"], check=True)
    return SentencePieceProcessor(model_file=str(output_directory / "tokenizer.model"))


def tokenize_lines(tokenizer: SentencePieceProcessor, lines: list[str], out_type: type) -> list[list[Any]]:
    thread_count = min(1 + len(lines) // LINES_PER_TOKENIZER_THREAD, 8)
    normalized = [unicodedata.normalize("NFC", line) for line in lines]
    return tokenizer.encode(normalized, out_type=out_type, num_threads=thread_count)


def read_variables(path: Path) -> dict[str, np.ndarray]:
    """The arrays of a model.bin, as `ctranslate2.specs.ModelSpec._serialize` writes them, aliases included."""
    with path.open("rb") as file:

        def read_integer(code: str) -> int:
            return struct.unpack(code, file.read(struct.calcsize(code)))[0]

        def read_string() -> str:
            return file.read(read_integer("H"))[:-1].decode()

        _version, _name, _revision = read_integer("I"), read_string(), read_integer("I")
        variables = {}
        for _ in range(read_integer("I")):
            name, shape = read_string(), [read_integer("I") for _ in range(read_integer("B"))]
            dtype, content = DTYPES[read_integer("B")], file.read(read_integer("I"))
            variables[name] = np.frombuffer(content, dtype).reshape(shape)
        return variables | {read_string(): variables[read_string()] for _ in range(read_integer("I"))}
