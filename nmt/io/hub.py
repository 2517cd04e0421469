"""Names on the Hugging Face Hub. A name is remote only if it has the `hf:` prefix; any other name is a local path."""

import re

from nmt.errors import UserError

HUB_PREFIX = "hf:"
CONFIG_FILE = "config.json"
"""The file that identifies a Hugging Face model directory."""
_REPOSITORY_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def is_repository_id(name: str) -> bool:
    return bool(_REPOSITORY_ID.fullmatch(name))


def parse_hub_name(name: str) -> str | None:
    """Return the repository id of `hf:OWNER/NAME`, or None if `name` has no `hf:` prefix."""
    if not name.startswith(HUB_PREFIX):
        return None
    if not is_repository_id(repository_id := name.removeprefix(HUB_PREFIX)):
        raise UserError(f"{name!r:.200} is not a Hugging Face Hub name. The expected form is {HUB_PREFIX}OWNER/NAME.")
    return repository_id


def format_hub_hint(name: str, repository_type: str) -> str:
    """Return the hint to append to the error message for the missing local path `name`."""
    repository_id = name if is_repository_id(name) and "/" in name else "OWNER/NAME"
    return f"For a {repository_type} on the Hugging Face Hub, write {HUB_PREFIX}{repository_id}."
