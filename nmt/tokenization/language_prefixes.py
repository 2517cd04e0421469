"""The token ids that select a language pair in a pretrained model: a task prefix, or language tags."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from nmt.errors import UserError
from nmt.text.language_matching import match_language, shorten_language_code
from nmt.text.languages import LanguagePair

ANY_LANGUAGE = "*"
"""The language code of a side on which the model takes no language."""
_MAX_LISTED_LANGUAGES = 12


class LanguagePrefixes(NamedTuple):
    """The supported language pairs, by the model's own language codes, and their prefixes.

    A source starts with `source_tags[source]`, then `task_prefixes[source][target]`; a target starts with
    `target_tags[target]`. Without `task_prefixes`, every combination of the two tag tables is supported.
    """

    source_tags: dict[str, list[int]]
    target_tags: dict[str, list[int]]
    task_prefixes: dict[str, dict[str, list[int]]]

    def get_prefixes(self, source_lang: str, target_lang: str) -> tuple[list[int], list[int]]:
        """Return the source prefix and the target prefix for two BCP 47 tags. "" selects a side's only language."""
        source = self._resolve_language(source_lang, self.task_prefixes or self.source_tags, "source")
        task_prefixes = self.task_prefixes.get(source, {})
        target = self._resolve_language(target_lang, task_prefixes or self.target_tags, "target")
        return self.source_tags.get(source, []) + task_prefixes.get(target, []), self.target_tags.get(target, [])

    def get_only_pair(self) -> LanguagePair | None:
        """Return the codes of the only supported pair, which may be `ANY_LANGUAGE`, or None if there are several."""
        sources = self.task_prefixes or self.source_tags
        targets = next(iter(self.task_prefixes.values()), self.target_tags)
        return (next(iter(sources)), next(iter(targets))) if len(sources) == len(targets) == 1 else None

    def _resolve_language(self, lang: str, codes: Collection[str], side: str) -> str:
        if ANY_LANGUAGE in codes or (not lang and len(codes) == 1):
            return next(iter(codes))
        if matches := match_language(lang, codes, allow_other_script=side == "source"):
            return matches[0]
        problem = f"does not support the {side} language {lang!r:.40}" if lang else f"requires a {side} language"
        if self.task_prefixes and ANY_LANGUAGE not in self.task_prefixes:
            pairs = [f"{source} to {target}" for source, targets in self.task_prefixes.items() for target in targets]
            choices = f"Supported pairs: {_format_choices(pairs)}"
        else:
            # Tags with the same initial come first: they include the other scripts of the language.
            tags = sorted(set(map(shorten_language_code, codes)), key=lambda tag: _get_sort_key(tag, lang.lower()))
            choices = f"Supported {side} languages: {_format_choices(tags)}"
        raise UserError(f"The model {problem}. {choices}. Set --{side}-lang (in training, data.{side}_lang).")


def _get_sort_key(tag: str, lang: str) -> tuple[bool, bool, str]:
    return tag[:2] != lang[:2], tag[:1] != lang[:1], tag


def _format_choices(choices: Sequence[str]) -> str:
    omitted_count = len(choices) - _MAX_LISTED_LANGUAGES
    return ", ".join(choices[:_MAX_LISTED_LANGUAGES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
