"""Source text together with its document context: the preceding lines of the same document."""

from collections import deque
from dataclasses import dataclass

from nmt.text.lines import is_blank


@dataclass(frozen=True, slots=True)
class SourceText:
    """A source line and its document context."""

    text: str
    context: tuple[str, ...] = ()
    """The preceding source lines of the document, oldest first."""


def get_text(source: str | SourceText) -> str:
    """Return the text of `source` without its context."""
    return source.text if isinstance(source, SourceText) else source


def get_context(source: str | SourceText) -> tuple[str, ...]:
    """Return the context lines of `source`, oldest first. A `str` has none."""
    return source.context if isinstance(source, SourceText) else ()


class DocumentContextTracker:
    """Attaches up to `context_line_count` preceding lines to each line of a stream. A blank line ends a document."""

    def __init__(self, context_line_count: int) -> None:
        self._previous_lines: deque[str] = deque(maxlen=context_line_count)

    def follow(self, line: str | SourceText) -> SourceText:
        """Return `line` with its context, and append it to the document. A `SourceText` is returned unchanged."""
        source = line if isinstance(line, SourceText) else SourceText(line, tuple(self._previous_lines))
        if is_blank(source.text):
            self._previous_lines.clear()
        else:
            self._previous_lines.append(source.text)
        return source
