"""The model card: a README.md with a model's languages, provenance and evaluation scores."""

import hashlib
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nmt.config.paths import anonymize_path
from nmt.data import DataConfig
from nmt.data.config import CorpusConfigs, normalize_corpus_configs
from nmt.evaluation import Scores
from nmt.evaluation.scorer import METRIC_NAMES
from nmt.io.files import get_bundled_path, write_text
from nmt.models import Seq2Seq
from nmt.storage.metadata import ModelMetadata
from nmt.tokenization import Tokenizer

logger = logging.getLogger(__name__)

MODEL_CARD_FILE = "README.md"
_CHECKSUM_FOOTER = "\n<!-- Written by nmt, which leaves this file alone once it is edited: {} -->\n"
_ATTRIBUTION_PREFIX = "Imported from "


class EvaluationRow(NamedTuple):
    """One row of the model card's score table."""

    text: str  # the description of the evaluation set
    beam: int
    mode: str
    scores: Scores


def render_model_card(
    metadata: ModelMetadata,
    model: Seq2Seq,
    tokenizer: Tokenizer,
    history: Iterable[str],
    evaluations: Sequence[EvaluationRow],
    metric: str = "bleu",
) -> str:
    """Return the Markdown of the model card, with Hugging Face front matter.

    `history` has one sentence per provenance fact, `evaluations` are the rows of the score table, and `metric` is the
    one that selected the weights.
    """
    from huggingface_hub import ModelCardData  # slow to import, and only needed when a card is written

    history, languages = list(history), [lang for lang in metadata.language_pair if lang]
    license_match = re.search(rf"(?m)^{_ATTRIBUTION_PREFIX}.* Its license is `([\w.+-]+)`", "\n".join(history))
    front_matter = ModelCardData(
        language=languages or "multilingual", license=license_match and license_match[1], pipeline_tag="translation"
    ).to_yaml()
    title = " to ".join(map(format_inline_code, languages)) if len(languages) == 2 else "Multilingual model"
    parameter_count = sum(parameter.numel() for parameter in model.parameters())
    lines = [
        f"---\n{front_matter}\n---\n",
        f"# {title}\n",
        f"A translation model of the `nmt` toolkit, with a {format_inline_code(metadata.model.encoder.type)} encoder, "
        f"a {format_inline_code(metadata.model.decoder.type)} decoder, {parameter_count:,} parameters "
        f"and a vocabulary of {len(tokenizer):,} tokens.\n",
        *(f"- {sentence}" for sentence in history),
    ]
    if tokenizer.language_tags:
        default_tag = tokenizer.default_language_tag
        default_tag_note = (
            f" In `nmt`, a line without one gets {format_inline_code(default_tag)}." if default_tag else ""
        )
        tags = " ".join(map(format_inline_code, tokenizer.language_tags))
        lines.append(f"- A tag at the start of a line chooses the target language: {tags}.{default_tag_note}")
    if evaluations:
        lines += ["", *_format_score_table(evaluations, list(dict.fromkeys(["bleu", "chrf", metric])))]
        scores = evaluations[0].scores
        lines += ["", f"sacreBLEU's signatures: BLEU `{scores.bleu_signature}`, chrF `{scores.chrf_signature}`."]
    return "\n".join(lines) + "\n"


def _format_score_table(evaluations: Sequence[EvaluationRow], metrics: Sequence[str]) -> Iterator[str]:
    yield f"| Scored in `nmt` on | Beam | Mode | {' | '.join(METRIC_NAMES[metric] for metric in metrics)} |"
    yield "|---|--:|---|" + "--:|" * len(metrics)
    for text, beam, mode, scores in evaluations:
        score_cells = " | ".join(f"{getattr(scores, metric):.2f}" for metric in metrics)
        yield f"| {text} | {beam} | {mode} | {score_cells} |"


def describe_evaluation_set(data: DataConfig, split: str, pair_count: int) -> str:
    """Return the size and origin of `split`, which has `pair_count` pairs, for the score table."""
    origin = (
        f"of {format_corpus_names(corpus_configs)}"
        if (corpus_configs := getattr(data, split))
        else "held out from the training data"
    )
    return f"{pair_count:,} {'test' if split == 'test' else 'validation'} pairs {origin}"


def format_corpus_names(corpus_configs: CorpusConfigs | None) -> str:
    """Return the comma-separated names of `corpus_configs`, with anonymized paths."""
    names = []
    for corpus_config in normalize_corpus_configs(corpus_configs):
        path = str(corpus_config.path or corpus_config.dataset or corpus_config.source)
        if Path(path).parent == get_bundled_path("data"):
            names.append("the synthetic sample")
        else:
            names.append(
                format_inline_code(
                    " ".join(filter(None, [anonymize_path(path), corpus_config.subset, corpus_config.split]))
                )
            )
    return ", ".join(names)


def format_attribution(name: str, license_name: str | None) -> str:
    """Return the provenance sentence for a model imported from `name` under `license_name`."""
    origin = f"{_ATTRIBUTION_PREFIX}{format_inline_code(name)}, whose own card names its authors and data."
    return f"{origin} {describe_license(license_name)}"


def describe_license(license_name: str | None) -> str:
    """Return a sentence about a model's license, whose identifier on the Hugging Face Hub is `license_name`."""
    if not license_name:
        return "It states no license."
    restriction = ", which permits only non-commercial use" if "nc" in license_name.lower().split("-") else ""
    return f"Its license is {format_inline_code(license_name)}{restriction}."


def read_attributions(model_directory: Path) -> list[str]:
    """Return the attribution sentences in the card of `model_directory`, which fine-tuned models inherit."""
    return re.findall(rf"(?m)^- ({_ATTRIBUTION_PREFIX}.*?)\r?$", read_model_card(model_directory) or "")


def format_inline_code(name: str) -> str:
    """Return `name` as Markdown inline code, without the characters that could end the span or table cell."""
    return "`" + re.sub(r"[`|\s\ud800-\udfff]", " ", name) + "`"


def read_model_card(model_directory: Path) -> str | None:
    """Return the card in `model_directory`, or None if the README is missing, edited or not generated by nmt."""
    if not (model_directory / MODEL_CARD_FILE).is_file():
        return None
    file_text = (model_directory / MODEL_CARD_FILE).read_text("utf-8", errors="replace")
    text = file_text.rpartition(_CHECKSUM_FOOTER.partition("{")[0])[0]
    return text if file_text == _append_checksum(text) else None


def write_model_card(model_directory: Path, text: str | None) -> None:
    """Write `text` as the card of `model_directory`, or delete the card if it is None.

    A README that the user wrote or edited is never modified.
    """
    if (model_directory / MODEL_CARD_FILE).exists() and read_model_card(model_directory) is None:
        if text:
            logger.info(f"{model_directory / MODEL_CARD_FILE} is user-edited, so no model card was written.")
    elif text:
        write_text(model_directory / MODEL_CARD_FILE, _append_checksum(text))
    else:
        (model_directory / MODEL_CARD_FILE).unlink(missing_ok=True)


def _append_checksum(text: str) -> str:
    return text + _CHECKSUM_FOOTER.format(hashlib.sha256(text.encode()).hexdigest()[:8])
