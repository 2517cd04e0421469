"""Reading corpora, and exchanging records between processes."""

import gzip
import json
from pathlib import Path
from typing import Any

Record = dict[str, Any]


def read_lines(data_directory: Path, split: str, language: str) -> list[str]:
    path = data_directory / f"{split}.{language}"
    content = path.read_bytes() if path.exists() else gzip.decompress(Path(f"{path}.gz").read_bytes())
    return [line.decode() for line in content.splitlines()]


def append_record(path: Path, record: Record) -> None:
    with path.open("a") as file:
        file.write(json.dumps(record) + "\n")


def read_records(path: Path) -> list[Record]:
    """The complete lines of a JSON Lines file that another process may be writing, or may not have created yet."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []
