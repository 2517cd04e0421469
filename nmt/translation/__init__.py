"""Text-level inference: `Translator` translates and scores lines, and `Aligner` aligns sentence pairs."""

from nmt.alignment.result import Alignment, save_page
from nmt.translation.aligner import Aligner
from nmt.translation.pipeline import ALIGNMENT_BATCH_SIZE
from nmt.translation.results import Candidate, LineError, Segment, Translation
from nmt.translation.scoring import PairScore
from nmt.translation.translator import Translator

__all__ = [
    "ALIGNMENT_BATCH_SIZE",
    "Aligner",
    "Alignment",
    "Candidate",
    "LineError",
    "PairScore",
    "Segment",
    "Translation",
    "Translator",
    "save_page",
]
