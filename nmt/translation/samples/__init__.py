"""A bundled sample of general sentences, for measurements on a model that comes without validation data.

The sentences were written by a language model for this project and are copied from no corpus. The people and events
in them are fictional. Each `LANGUAGE.txt` has one sentence per line, with domains and lengths interleaved, so that any
prefix is varied. The files are loosely parallel, and are not reference translations.
"""

from pathlib import Path

from nmt.text.languages import get_base_language


def load_sample_sentences(lang: str) -> list[str]:
    """Return the sample for the language tag `lang`, or an empty list if that language has none."""
    paths = {path.stem: path for path in Path(__file__).parent.glob("*.txt")}
    path = paths.get(get_base_language(lang))
    return path.read_text(encoding="utf-8").splitlines() if path else []
