"""The workloads of the translation benchmark."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class BenchmarkCase:
    model_name: str
    corpus_name: str
    split: str
    """A test set, so that it is disjoint from the validation set on which nmt selected its default mode."""
    protect: str = "auto"
    beam: int = 4
    max_lines: int | None = None
    """The size of an evenly spaced sample of `split`, or None for all lines."""
    measures_latency: bool = False
    """Whether each line is translated in a separate call."""
    baselines: tuple[str, ...] = ("ctranslate2",)


MULTI30K = BenchmarkCase(model_name="transformer-en-de", corpus_name="multi30k", split="test2016")
KYOTO = BenchmarkCase(model_name="transformer-ja-en", corpus_name="kyoto-ja-en", split="test", max_lines=800)
RECURRENT = replace(MULTI30K, model_name="luong-global-en-de", baselines=("eole", "joeynmt"))

CASES = {
    "multi30k": MULTI30K,
    "multi30k-greedy": replace(MULTI30K, beam=1),
    "multi30k-latency": replace(MULTI30K, max_lines=200, measures_latency=True),
    "kyoto": KYOTO,
    "kyoto-unprotected": replace(KYOTO, protect="none"),
    "kyoto-greedy": replace(KYOTO, beam=1),
    "kyoto-latency": replace(KYOTO, max_lines=150, measures_latency=True),
    "large": replace(MULTI30K, model_name="large", max_lines=150),
    "luong-global": RECURRENT,
    "bahdanau": replace(RECURRENT, model_name="bahdanau-en-de"),
}
