"""The result types of `Translator.translate`."""

from dataclasses import asdict, dataclass
from typing import Any

from nmt.alignment.result import Alignment
from nmt.errors import UserError


class LineError(UserError):
    """The input line `line_number` cannot be translated. `reason` is the message without the line number."""

    def __init__(self, line_number: int, reason: str) -> None:
        super().__init__(line_number, reason)
        self.line_number, self.reason = line_number, reason

    def __str__(self) -> str:
        return f"Line {self.line_number}: {self.reason}"


@dataclass(frozen=True, slots=True)
class Candidate:
    """One entry of an n-best list."""

    text: str
    score: float
    """The log-probability, including the length penalty and the coverage penalty."""


@dataclass(frozen=True, slots=True)
class Segment:
    """The translation of one sentence of a line."""

    source: str
    candidates: list[Candidate]
    """The n-best list, best first."""
    truncated: bool
    """Whether the best candidate was truncated at the length limit."""
    alignment: Alignment | None
    confidence: float
    """The geometric mean of the token probabilities of the best candidate."""

    @property
    def text(self) -> str:
        return self.candidates[0].text

    def to_json(self, all_attention: bool = False) -> dict[str, Any]:
        """Return a JSON-serializable record. `all_attention` includes the weights of every layer and head."""
        record = {"source": self.source, **_serialize_candidates(self.candidates), "truncated": self.truncated}
        record["confidence"] = self.confidence
        return record | (self.alignment.to_json(all_attention) if self.alignment else {})


@dataclass(frozen=True, slots=True)
class Translation:
    """The translation of one input line."""

    source: str
    candidates: list[Candidate]
    """The n-best list of the line, best first. Each score is a sum over `segments`."""
    segments: list[Segment]
    error: LineError | None = None
    """Set only with `raise_errors=False`, if the line could not be translated. `text` is then empty."""

    @property
    def text(self) -> str:
        return self.candidates[0].text

    @property
    def score(self) -> float:
        return self.candidates[0].score

    @property
    def truncated(self) -> bool:
        return any(segment.truncated for segment in self.segments)

    @property
    def confidence(self) -> float:
        """The minimum confidence of `segments`, or 0 if the line has an `error`."""
        return min((segment.confidence for segment in self.segments), default=0.0 if self.error else 1.0)

    def to_json(self, all_attention: bool = False) -> dict[str, Any]:
        """Return a JSON-serializable record. `all_attention` is passed to `Segment.to_json`."""
        segments = [segment.to_json(all_attention) for segment in self.segments]
        return {
            "source": self.source,
            **_serialize_candidates(self.candidates),
            "confidence": self.confidence,
            "segments": segments,
            **({"error": self.error.reason} if self.error else {}),
        }


def _serialize_candidates(candidates: list[Candidate]) -> dict[str, Any]:
    return {**asdict(candidates[0]), "candidates": [asdict(candidate) for candidate in candidates]}
