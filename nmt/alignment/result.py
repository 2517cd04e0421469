"""The alignment of a sentence pair, with its plots and export formats."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from nmt.alignment.links import AlignmentLink, GoldAlignment, format_links
from nmt.alignment.word_attention import WordAxis, build_key_axis, build_query_axis
from nmt.attention import get_cross_attention_weights
from nmt.errors import UserError
from nmt.text.words import WordSpan, pool_attention_to_words
from nmt.visualization.alignment_html import AlignmentReportEntry, render_notebook_iframe, write_html_report
from nmt.visualization.figures import save_figure
from nmt.visualization.heatmap import (
    ATTENTION_LABEL,
    LINK_PROBABILITY_LABEL,
    HeatmapOverlay,
    plot_attention_heads,
    plot_heatmap,
)
from nmt.visualization.hierarchical_attention import StructuredAttention

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PlotType = Literal["auto", "links", "attention", "heads", "pieces"]
AttentionType = Literal["cross", "encoder", "decoder"]
# The sides that the queries and the keys of each attention type belong to.
ATTENTION_SIDES: dict[AttentionType, tuple[str, str]] = {
    "cross": ("target", "source"),
    "encoder": ("source", "source"),
    "decoder": ("target", "target"),
}


@dataclass(frozen=True, eq=False)
class Alignment:
    """The attention weights and word alignment of the texts `source` and `target`."""

    source_tokens: list[str]
    target_tokens: list[str]
    weights: np.ndarray
    """(target, source) the mean attention of `Aligner.attention_layer` at the step that predicts each token."""
    attention: dict[str, np.ndarray]
    """(hops, heads, queries, keys) of every attention: `cross.N`, `encoder.N`, `decoder.N` for layer N."""
    source: str
    target: str
    source_pieces: list[WordSpan]
    """The span in `source` of each token except the final `</s>`."""
    target_pieces: list[WordSpan]
    source_words: list[WordSpan]
    target_words: list[WordSpan]
    probabilities: np.ndarray
    """(target words, source words) the posterior probability of each link."""
    links: list[AlignmentLink]
    """The sorted (source word index, target word index) pairs."""
    windowed: bool = False
    """Whether cross-attention is restricted to a local window of the source."""
    levels: StructuredAttention | None = None
    """The attention over a structured input: document context, characters, a story or an image."""
    has_links: bool = True
    """False if the model does not support word alignment. The word lists are then empty."""

    def pool_to_words(self, weights: np.ndarray, attention_type: AttentionType | None = None) -> np.ndarray:
        """Pool (..., query tokens, key tokens) to (..., query words, key words and special tokens).

        Every row keeps its sum: the last column is `</s>`, or `<s>` for the decoder. `get_word_axes` has the labels.
        `attention_type` is required only if neither the shape nor the origin of `weights` determines it.
        """
        rows, columns = self.get_word_axes(attention_type or self._infer_attention_type(weights))
        if weights.shape[-2:] != (expected_shape := (rows.members.shape[1], columns.members.shape[1])):
            raise UserError(f"weights has shape {weights.shape}, but {attention_type} attention has {expected_shape}.")
        return pool_attention_to_words(weights, rows.members, columns.members)

    def get_word_axes(self, attention_type: AttentionType = "cross") -> tuple[WordAxis, WordAxis]:
        """Return the rows and the columns of `pool_to_words`. Row i and column i are word i of their sides."""
        if not self.has_links:
            raise UserError("Word-level attention requires has_links=True, but it is False. Use `levels` or `weights`.")
        if attention_type not in ATTENTION_SIDES:
            raise UserError(f"attention_type is {attention_type!r}. Choose cross, encoder or decoder.")
        query_side, key_side = map(self._get_side, ATTENTION_SIDES[attention_type])
        return build_query_axis(*query_side[:2]), build_key_axis(*key_side, shifted=attention_type == "decoder")

    def _get_side(self, side: str) -> tuple[list[WordSpan], list[WordSpan], list[str]]:
        if side == "source":
            return self.source_words, self.source_pieces, self.source_tokens
        return self.target_words, self.target_pieces, self.target_tokens

    def _infer_attention_type(self, weights: np.ndarray) -> AttentionType:
        shapes = {
            name: tuple(len(self._get_side(side)[2]) for side in sides) for name, sides in ATTENTION_SIDES.items()
        }
        candidates = [name for name, shape in shapes.items() if shape == weights.shape[-2:]]
        if not candidates:
            raise UserError(f"weights has shape {weights.shape}, but its last two dimensions must be one of {shapes}.")
        if len(candidates) > 1:  # the source and the target have equal token counts
            arrays = [(name.partition(".")[0], array) for name, array in self.attention.items()]
            arrays.append(("cross", self.weights))
            origins = {name for name, array in arrays if np.shares_memory(array, weights)}
            candidates = [name for name in candidates if name in (origins or dict(arrays))]
        if len(candidates) > 1:
            raise UserError(
                f"weights of shape {weights.shape} can be {' or '.join(candidates)} attention, since the source and "
                "the target have equal token counts. Pass attention_type, as in pool_to_words(weights, 'cross')."
            )
        return candidates[0]

    def replace_texts(self, source: str, target: str) -> "Alignment":
        """Return a copy with the texts `source` and `target`, which may differ from the current ones only in case."""
        changes: dict[str, Any] = {"source": source, "target": target}
        for side, text in changes.copy().items():
            for name in f"{side}_words", f"{side}_pieces":
                changes[name] = [word._replace(text=text[word.start : word.end]) for word in getattr(self, name)]
        return replace(self, **changes)

    def figure(self, title: str = "", show: PlotType = "auto", gold: GoldAlignment | None = None) -> "Figure":
        """Return the plot that `show` selects, with `title` and with the `gold` links marked.

        `links` plots the link probabilities, `attention` the `weights` by word, `pieces` the same by token, and
        `heads` every cross-attention head. `auto` plots `levels` if it is set, and otherwise the links.
        """
        if show == "auto" and self.levels:
            return self.levels.figure(title)
        if not self.has_links:
            raise UserError(f"show={show!r} requires word alignment, which this model does not support. Use auto.")
        source, target = ([word.text for word in words] for words in (self.source_words, self.target_words))
        if show == "pieces":
            overlay = HeatmapOverlay(windows=self.weights > 0 if self.windowed else None)
            return plot_heatmap(self.weights, self.source_tokens, self.target_tokens, title, overlay, ATTENTION_LABEL)
        columns = self.get_word_axes()[1].labels
        if show == "heads":
            layers = self.pool_to_words(np.stack(get_cross_attention_weights(self.attention)), "cross")
            return plot_attention_heads(layers, columns, target, title, gold, self.windowed)
        attention = self.pool_to_words(self.weights, "cross")
        if show == "attention":
            overlay = HeatmapOverlay(gold=gold, windows=attention > 0 if self.windowed else None)
            return plot_heatmap(attention, columns, target, title, overlay, ATTENTION_LABEL)
        if show in ("auto", "links"):
            overlay = HeatmapOverlay(self.links, gold, attention[:, : len(source)] > 0 if self.windowed else None)
            return plot_heatmap(self.probabilities, source, target, title, overlay, LINK_PROBABILITY_LABEL)
        raise UserError(f"show must be auto, links, attention, heads or pieces, but is {show!r}.")

    def save(
        self, path: str | Path, title: str = "", show: PlotType = "auto", gold: GoldAlignment | None = None
    ) -> None:
        """Write `figure(title, show, gold)` to `path`, whose extension selects PNG, SVG or PDF."""
        save_figure(path, self.figure(title, show, gold))

    def to_arrays(self, all_attention: bool = False) -> dict[str, np.ndarray]:
        """Return the fields as arrays that need no pickling. `all_attention` adds the entries of `attention`."""
        arrays = {"links": np.array(self.links, dtype=int).reshape(-1, 2), "probabilities": self.probabilities}
        for side, words in {"source": self.source_words, "target": self.target_words}.items():
            arrays[f"{side}_words"] = np.array([word.text for word in words], dtype=str)
            arrays[f"{side}_offsets"] = np.array([(word.start, word.end) for word in words], dtype=int).reshape(-1, 2)
        tokens = {"source_tokens": np.array(self.source_tokens), "target_tokens": np.array(self.target_tokens)}
        if self.has_links:
            rows, columns = self.get_word_axes()
            arrays["word_attention"] = pool_attention_to_words(self.weights, rows.members, columns.members)
            arrays["word_attention_columns"] = np.array(columns.labels, dtype=str)
        if self.levels:
            arrays |= {f"levels.{name}": array for name, array in self.levels.to_arrays().items()}
        return arrays | tokens | {"alignment": self.weights} | (self.attention if all_attention else {})

    def to_json(self, all_attention: bool = False) -> dict[str, Any]:
        """Return `to_arrays(all_attention)` as JSON values, with floats rounded to 4 decimals."""
        record = {name: _convert_to_list(array) for name, array in self.to_arrays().items()}
        if all_attention:
            return record | {"attention": {name: _convert_to_list(array) for name, array in self.attention.items()}}
        return record

    def __repr__(self) -> str:
        return f"Alignment({self.source!r}, {self.target!r}, links={format_links(self.links)!r})"

    def _repr_html_(self) -> str | None:
        return render_notebook_iframe([AlignmentReportEntry(1, self, None)]) if self.has_links else None


def save_page(path: str | Path, alignments: Iterable[Alignment], gold: Sequence[GoldAlignment] | None = None) -> None:
    """Write an interactive HTML report of `alignments` to `path`, with one entry of `gold` per alignment."""
    alignments = list(alignments)
    if not all(alignment.has_links for alignment in alignments):
        raise UserError("save_page requires has_links=True for all alignments. Use Alignment.save for this model.")
    entries = (
        AlignmentReportEntry(index + 1, alignment, gold[index] if gold else None)
        for index, alignment in enumerate(alignments)
    )
    write_html_report(Path(path), entries)


def _convert_to_list(array: np.ndarray) -> list[Any]:
    return (array.astype(float).round(4) if array.dtype.kind == "f" else array).tolist()
