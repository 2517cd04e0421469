"""Plot the heatmaps of docs/attention.md from the runs of `benchmarks/compare.sh mechanisms`.

python benchmarks/plot_mechanisms.py OUTPUT/mechanisms docs/images
"""

import sys
from pathlib import Path

from nmt import Translator
from nmt.visualization.figures import create_figure, save_figure
from nmt.visualization.heatmap import draw_heatmap

SENTENCE = "A man in a blue shirt is playing the guitar."
PANEL_SIZE, LABEL_WIDTH = 1.7, 0.75  # inches


def plot_attention(run_directory: Path, image_path: Path) -> None:
    """Save the first two hops or heads of the last layer to `image_path`; for an LSTMN, the decoder self-attention."""
    translator = Translator.load(run_directory)
    if not translator.model.config.has_attention:
        return
    alignment = translator.translate([SENTENCE], alignments=True)[0].segments[0].alignment
    attention_type = "decoder" if image_path.stem == "lstmn" else "cross"
    weights = [array for name, array in alignment.attention.items() if name.startswith(attention_type)][-1]
    row_labels, column_labels = alignment.target_tokens, alignment.source_tokens
    if attention_type == "decoder":  # each state is labeled with its input token
        row_labels = column_labels = ["<s>", *row_labels[:-1]]
    panels = weights.reshape(-1, *weights.shape[2:])[:2]
    width = len(panels) * (PANEL_SIZE + LABEL_WIDTH) - LABEL_WIDTH
    figure = create_figure(width, PANEL_SIZE)
    for index, panel in enumerate(panels):
        axes = figure.add_axes((index * (PANEL_SIZE + LABEL_WIDTH) / width, 0, PANEL_SIZE / width, 1))
        title = f"{'hop' if len(weights) > 1 else 'head'} {index + 1}" if len(panels) > 1 else ""
        draw_heatmap(axes, panel, column_labels, row_labels, title)
    save_figure(image_path, figure)


if __name__ == "__main__":
    runs_directory, image_directory = map(Path, sys.argv[1:])
    for run_directory in sorted(runs_directory.glob("*-seed1-*")):
        if not run_directory.name.startswith("ladder"):
            plot_attention(run_directory, image_directory / f"{run_directory.name.partition('-seed1-')[0]}.png")
