"""Train each architecture on the bundled sample corpus, and print its alignment error rate.

python benchmarks/alignment/sample.py OUTPUT [NAME ...]
"""

import sys
from pathlib import Path

from measure import get_argmax_links

import nmt
from nmt.alignment import read_links, score_links
from nmt.alignment.pairs import read_pairs
from nmt.io.files import get_bundled_path

TRAINING_OVERRIDES = {
    "training.steps": 200,
    "training.batch_tokens": 512,
    "training.validations": 1,
    "training.average": 0,
}
ATTENTION_KEY = "model.decoder.attention"
PRESETS = "transformer", "transformer-base", "convs2s", "bahdanau", "luong-global", "luong-local-m", "luong-local-p"
MODELS = {preset: (preset, {}) for preset in PRESETS} | {
    "hard": ("luong-global", {f"{ATTENTION_KEY}.window": "hard"}),
    "attention-over-attention": ("luong-global", {f"{ATTENTION_KEY}.window": "attention-over-attention"}),
    "two-hops": ("luong-global", {f"{ATTENTION_KEY}.hops": 2}),
    "lstmn": ("luong-global", {"model.encoder.cell": "lstmn", "model.decoder.cell": "lstmn"}),
    "pooling": ("bahdanau", {"model.pooling.slots": 8}),
}

if __name__ == "__main__":
    sample_directory, output_directory = get_bundled_path("data"), Path(sys.argv[1])
    pairs = read_pairs(sample_directory / "test.en", sample_directory / "test.de")
    gold = read_links(sample_directory / "test.links")
    print("| Model | Attention argmax | Uncalibrated | Calibrated |\n|---|--:|--:|--:|")
    for name in sys.argv[2:] or MODELS:
        preset, overrides = MODELS[name]
        if not (output_directory / name / "result.json").exists():
            nmt.train(preset, {"output": output_directory / name, **TRAINING_OVERRIDES, **overrides})
            train_pairs = read_pairs(sample_directory / "train.en", sample_directory / "train.de")
            nmt.Aligner.load(output_directory / name).fit_parameters(train_pairs).save(output_directory / name)
        uncalibrated = nmt.Aligner.load(output_directory / name, calibrated=False).align(pairs)
        calibrated = nmt.Aligner.load(output_directory / name).align(pairs)
        link_sets = [
            list(map(get_argmax_links, uncalibrated)),
            [alignment.links for alignment in uncalibrated],
            [alignment.links for alignment in calibrated],
        ]
        cells = (f"{score_links(links, gold).aer:.1f}" for links in link_sets)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
