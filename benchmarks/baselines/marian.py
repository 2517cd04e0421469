"""The training adapter for Marian (pymarian 1.12.42), which supports only fp32 on a CPU."""

import json
import math
import zipfile
from pathlib import Path

from numpy.lib import format as npy

from baselines.corpus import SOURCE_LANG, TARGET_LANG, write_vocabulary
from baselines.process import CORE_COUNT, run_process
from baselines.shapes import ADAM_BETAS, BATCH_TOKENS, DROPOUT, LABEL_SMOOTHING, LEARNING_RATE, TransformerShape
from baselines.trial import LOG_INTERVAL, IntervalReport, Measurement, Toolkit, Trial

SINGLE_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}  # Marian runs one replica per core


def count_parameters(model_path: Path) -> int:
    parameter_count = 0
    with zipfile.ZipFile(model_path) as archive:
        for name in archive.namelist():
            if not name.startswith("special:"):
                with archive.open(name) as array:
                    npy.read_magic(array)
                    parameter_count += math.prod(npy.read_array_header_1_0(array)[0])
    return parameter_count


def time_training(trial: Trial) -> Measurement:
    shape = trial.shape
    assert isinstance(shape, TransformerShape)
    write_vocabulary(trial.work_directory / "vocab.json", special_tokens=["</s>", "<unk>", "<s>", "<pad>"])
    config = {
        "type": "transformer",
        "model": "model.npz",
        "train-sets": [f"{trial.corpus_directory}/train.ids.{lang}" for lang in (SOURCE_LANG, TARGET_LANG)],
        "vocabs": ["vocab.json"] * 2,
        "enc-depth": shape.encoder_layers,
        "dec-depth": shape.decoder_layers,
        "dim-emb": shape.dim,
        "transformer-dim-ffn": shape.feed_forward_dim,
        "transformer-heads": shape.heads,
        "transformer-ffn-activation": "relu",
        "transformer-preprocess": "n",
        "transformer-postprocess": "da",
        "transformer-postprocess-top": "n",
        "tied-embeddings-all": True,
        "transformer-dropout": DROPOUT,
        "transformer-dropout-attention": DROPOUT,
        "transformer-dropout-ffn": DROPOUT,
        "label-smoothing": LABEL_SMOOTHING,
        "cost-type": "ce-mean-words",
        "optimizer-params": [*ADAM_BETAS, 1e-9],
        "learn-rate": LEARNING_RATE,
        "clip-norm": 0,
        "cpu-threads": CORE_COUNT,
        "sync-sgd": True,
        "workspace": 512,
        "mini-batch-words": BATCH_TOKENS,
        "mini-batch": 1000,  # mini-batch * maxi-batch sentences are sorted by length together
        "maxi-batch": 30,
        "shuffle-in-ram": True,
        "max-length": 100,
        "disp-freq": f"{LOG_INTERVAL}u",
        "after": f"{trial.total_steps}u",
        "overwrite": True,
        "seed": 1,
    }
    (trial.work_directory / "marian.yaml").write_text(json.dumps(config))
    process_result = run_process(
        [trial.command, "train", "-c", "marian.yaml"],
        trial.work_directory,
        {**trial.environment, **SINGLE_THREAD_ENVIRONMENT},
    )
    matches = process_result.parse_matches(r"Up\. (\d+) .* Time ([\d.]+)s : ([\d.]+) words/s")
    reports = [IntervalReport(step, seconds * throughput, throughput) for _, step, seconds, throughput in matches]
    return Measurement.from_reports(
        trial, reports, count_parameters(trial.work_directory / "model.npz"), process_result
    )


TOOLKIT = Toolkit(
    name="Marian", command="pymarian", shapes=(TransformerShape,), steps={"fp32": (5, 20)}, time_training=time_training
)
