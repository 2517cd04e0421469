"""The files of a Hugging Face model, in a local directory or on the Hub."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor

from nmt.errors import UserError
from nmt.io.hub import CONFIG_FILE, HUB_PREFIX, format_hub_hint, parse_hub_name

GENERATION_CONFIG_FILE = "generation_config.json"
TOKENIZER_CONFIG_FILE, ADDED_TOKENS_FILE, MODEL_CARD_FILE = "tokenizer_config.json", "added_tokens.json", "README.md"
CORRUPT_FILE_HINT = "Download or copy the model again."


class HuggingFaceRepository:
    """A local model directory, or `hf:OWNER/NAME[@REVISION]`. A file is downloaded when it is first requested."""

    def __init__(self, name: str | Path) -> None:
        self._specifier, self._requested_names = str(name), {CONFIG_FILE}
        self.is_on_hub = self._specifier.startswith(HUB_PREFIX)
        hub_name, _, revision = self._specifier.partition("@")
        self.name = parse_hub_name(hub_name) or Path(name).expanduser().resolve().name
        self.requested_revision = revision or "main"
        if not (self.is_on_hub or self.directory.is_dir()):
            raise UserError(
                f"{name} is not a directory. Name one that contains {CONFIG_FILE}. "
                + format_hub_hint(self._specifier, "model")
            )

    def __str__(self) -> str:
        return self._specifier

    @cached_property
    def directory(self) -> Path:
        """The local directory, or the snapshot directory in the Hub client's cache."""
        if self.is_on_hub:
            return self._download_snapshot([CONFIG_FILE], self.requested_revision)
        return Path(self._specifier).expanduser()

    @property
    def revision(self) -> str:
        """The commit hash of a Hub repository. All files are downloaded from this commit."""
        return self.directory.name

    def fetch_files(self, names: Sequence[str]) -> None:
        """Make those of the files `names` that exist available in `directory`."""
        if self.is_on_hub and (new_names := [name for name in names if name not in self._requested_names]):
            self._download_snapshot(new_names, self.revision)
            self._requested_names.update(new_names)
        for path in filter(Path.is_file, (self.directory / name for name in names)):
            with path.open("rb") as file:
                if file.read(23) == b"version https://git-lfs":
                    raise UserError(f"{path} is a Git LFS pointer. Run `git lfs pull` in its repository.")

    def find_file(self, name: str) -> Path | None:
        """Return the local path of the file `name`, or None if the repository has no such file."""
        self.fetch_files([name])
        return path if (path := self.directory / name).is_file() else None

    def get_file(self, name: str) -> Path:
        """Return the local path of the file `name`. Raise `UserError` if it is missing."""
        if not (path := self.find_file(name)):
            raise UserError(f"{self} has no {name}, which the model requires. {CORRUPT_FILE_HINT}")
        return path

    def read_json(self, name: str, required: bool = True) -> dict[str, Any]:
        """Return the JSON object in the file `name`, or `{}` if the file is missing and not `required`."""
        if not (path := self.get_file(name) if required else self.find_file(name)):
            return {}
        try:
            contents = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path} is not valid JSON ({error}). {CORRUPT_FILE_HINT}") from None
        if not isinstance(contents, dict):
            raise UserError(f"{path} does not contain a JSON object. {CORRUPT_FILE_HINT}")
        return contents

    def read_sentencepiece_model(self, name: str) -> bytes:
        path = self.get_file(name)
        with suppress(RuntimeError):
            if model := path.read_bytes():
                SentencePieceProcessor(model_proto=model)
                return model
        raise UserError(f"{path} is not a SentencePiece model. {CORRUPT_FILE_HINT}")

    def read_license(self) -> str | None:
        """Return the license identifier in the model card's front matter, or None if there is none."""
        card_path = self.find_file(MODEL_CARD_FILE)
        match = card_path and re.search(rb"(?m)^license:(?:\s+-)? *['\"]?([\w.+-]{1,40})", card_path.read_bytes())
        return match[1].decode() if match else None

    def _download_snapshot(self, names: list[str], revision: str) -> Path:
        """Download those of the files `names` that exist at `revision`, and return the snapshot directory."""
        from huggingface_hub import snapshot_download
        from tqdm.auto import tqdm

        class TransientProgressBar(tqdm):
            """Shown only on a terminal, and erased when complete."""

            def __init__(self, *args: Any, **options: Any) -> None:
                options.update(leave=False, disable=None)
                super().__init__(*args, **options)

        try:
            return Path(
                snapshot_download(self.name, revision=revision, allow_patterns=names, tqdm_class=TransientProgressBar)
            )
        except Exception as error:  # Covers the errors of huggingface_hub and of its HTTP library.
            reason = str(error.__cause__ or error).strip().partition("\n")[0]
            raise UserError(
                f"{self} could not be downloaded from the Hugging Face hub ({reason:.200}). "
                "Check the name and the connection; a private model needs `hf auth login`."
            ) from None
