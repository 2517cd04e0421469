"""The self-contained HTML report of word alignments.

Each sentence is compressed separately and decompressed on display, so that large reports load quickly.
"""

import html
import json
import zlib
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nmt.io.compression import open_compressed_output
from nmt.text.words import WordSpan
from nmt.visualization.heatmap import GoldLinks, format_token_labels

CELL_SIZE, FRAME_PADDING, MAX_FRAME_HEIGHT = 22, 330, 900  # pixels
QUANTIZATION_STEPS = 254  # `dequantize` in alignment.js has the same value


class AlignmentReportEntry(NamedTuple):
    line: int
    alignment: Any  # an `Alignment`; the import contract forbids importing it here
    gold: GoldLinks | None


@contextmanager
def open_html_report(path: Path) -> Iterator[Callable[[AlignmentReportEntry], object]]:
    """Open an HTML report at `path`, and yield a function that appends an entry to it."""
    prologue, epilogue = _load_template()
    with open_compressed_output(path) as stream:
        stream.write(prologue.encode())
        yield lambda entry: stream.write(_render_entry(entry).encode())
        stream.write(epilogue.encode())


def write_html_report(path: Path, entries: Iterable[AlignmentReportEntry]) -> None:
    with open_html_report(path) as append_entry:
        for entry in entries:
            append_entry(entry)


def render_notebook_iframe(entries: list[AlignmentReportEntry]) -> str:
    """Return the report of `entries` in a sandboxed iframe, which isolates its script and CSS from the notebook."""
    document = "".join(map(_render_entry, entries)).join(_load_template())
    row_count = max(len(entry.alignment.target_words) for entry in entries)
    style = f"width: 100%; height: {min(FRAME_PADDING + CELL_SIZE * row_count, MAX_FRAME_HEIGHT)}px; border: 0"
    return (
        f'<iframe title="Alignment" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(document)}"></iframe>'
    )


def _load_template() -> list[str]:
    """Return the HTML before and after the sentence entries, with the script inlined."""
    document, script = (
        files("nmt.visualization").joinpath(f"alignment.{extension}").read_text("utf-8") for extension in ("html", "js")
    )
    return document.replace("/* alignment.js */", script).split("<!-- sentences -->")


def _render_entry(entry: AlignmentReportEntry) -> str:
    """Return `entry` as a script element with a compressed payload: a JSON line, then the quantized matrices.

    Base64 encoding prevents user text from being parsed as markup.
    """
    alignment, gold = entry.alignment, entry.gold
    matrices = {"links": alignment.probabilities[None, None], **alignment.attention}
    header = {
        "line": entry.line,
        "source": _serialize_sentence(alignment.source, alignment.source_words, alignment.source_tokens),
        "target": _serialize_sentence(alignment.target, alignment.target_words, alignment.target_tokens),
        "wordAxes": {
            attention_type: [
                _serialize_axis(axis.labels, axis.members) for axis in alignment.get_word_axes(attention_type)
            ]
            for attention_type in dict.fromkeys(name.partition(".")[0] for name in alignment.attention)
        },
        "links": alignment.links,
        "gold": gold and {"sure": sorted(gold.sure), "possible": sorted(gold.possible - gold.sure)},
        "windowed": alignment.windowed,
        "shapes": {name: matrix.shape for name, matrix in matrices.items()},
    }
    matrix_bytes = b"".join(_quantize_matrix(matrix, alignment.windowed) for matrix in matrices.values())
    payload = zlib.compress(json.dumps(header).encode() + b"\n" + matrix_bytes, level=1)
    return f'<script type="text/plain" class="sentence">{b64encode(payload).decode()}</script>\n'


def _quantize_matrix(matrix: np.ndarray, windowed: bool) -> bytes:
    """Return `matrix` with one byte per weight. Byte n > 0 represents (n - 1) / `QUANTIZATION_STEPS`.

    Cumulative sums are quantized, which preserves the row sums. With `windowed`, only weights outside the window become
    byte 0.
    """
    cumulative_steps = np.rint(matrix.clip(0, 1).cumsum(axis=-1) * QUANTIZATION_STEPS)
    steps = np.diff(cumulative_steps, axis=-1, prepend=np.float32(0)).clip(0, QUANTIZATION_STEPS)
    return (steps + ((matrix if windowed else steps) > 0)).astype(np.uint8).tobytes()


def _serialize_sentence(text: str, words: list[WordSpan], tokens: list[str]) -> dict[str, Any]:
    return {"text": text, "words": [word.text for word in words], "tokens": format_token_labels(tokens)}


def _serialize_axis(labels: list[str], membership: np.ndarray) -> dict[str, Any]:
    """Return the word `labels` and the token indices of each word, from the (words, tokens) mask `membership`."""
    return {"labels": labels, "tokenIndices": [np.flatnonzero(row).tolist() for row in membership]}
