"""An on-disk cache of results, so that an interrupted benchmark resumes."""

import hashlib
import json
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any


class ResultCache:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        directory.mkdir(parents=True, exist_ok=True)

    def get_or_compute(self, name: str, key: Any, compute: Callable[[], Any]) -> Any:
        """Return the result cached for `name` and `key`, calling `compute` on a miss. Both are stored as JSON."""
        path = self.directory / f"{name}-{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:12]}.json"
        if not path.exists():
            temporary_path = path.with_suffix(".partial")
            temporary_path.write_text(json.dumps(compute()))
            temporary_path.replace(path)
        return json.loads(path.read_text())


def compute_fingerprint(model_directory: Path) -> str:
    """Return a hash of nmt's source code and the tensors in `model_directory`, which invalidates cached timings."""
    package_directory = Path(find_spec("nmt").origin).parent
    tensor_files = (file for file in model_directory.glob("*.safetensors") if file.stem != "checkpoint")
    return _hash_files([*sorted(package_directory.rglob("*.py")), *sorted(tensor_files)])


def _hash_files(files: Iterable[Path]) -> str:
    hasher = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            hasher.update(hashlib.file_digest(stream, "sha256").digest())
    return hasher.hexdigest()
