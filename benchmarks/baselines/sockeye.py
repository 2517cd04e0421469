"""The training adapter for Sockeye 3.1.34, which has no recurrent models and supports only fp32 on a CPU."""

import json
import shutil
from itertools import pairwise
from pathlib import Path

from baselines.corpus import SOURCE_LANG, TARGET_LANG, write_vocabulary
from baselines.process import run_process
from baselines.shapes import ADAM_BETAS, BATCH_TOKENS, DROPOUT, LABEL_SMOOTHING, LEARNING_RATE, TransformerShape
from baselines.trial import IntervalReport, Measurement, Toolkit, Trial


def time_training(trial: Trial) -> Measurement:
    shape = trial.shape
    assert isinstance(shape, TransformerShape)
    write_vocabulary(trial.work_directory / "vocab.json", special_tokens=["<pad>", "<unk>", "<s>", "</s>"])
    config = {
        "source_vocab": "vocab.json",
        "target_vocab": "vocab.json",
        "shared_vocab": True,
        "use_cpu": True,
        "weight_tying_type": "src_trg_softmax",
        "num_layers": [shape.encoder_layers, shape.decoder_layers],
        "transformer_model_size": [shape.dim] * 2,
        "transformer_feed_forward_num_hidden": [shape.feed_forward_dim] * 2,
        "transformer_attention_heads": [shape.heads] * 2,
        "embed_dropout": [0.0] * 2,  # `prepost` dropout already applies to the embeddings
        **{f"transformer_dropout_{sublayer}": [DROPOUT] * 2 for sublayer in ("attention", "act", "prepost")},
        "label_smoothing": LABEL_SMOOTHING,
        "optimizer_betas": ADAM_BETAS,
        "initial_learning_rate": LEARNING_RATE,
        "gradient_clipping_type": "none",
        "batch_type": "word",
        "batch_size": BATCH_TOKENS,
        "bucket_width": 2,
        "max_seq_len": [55] * 2,
        "max_updates": trial.total_steps,
        "checkpoint_interval": trial.total_steps + 1,
        "decode_and_evaluate": 0,
    }
    (trial.work_directory / "sockeye.yaml").write_text(json.dumps(config))
    # The script is copied, because in this directory `import sockeye` would resolve to this module.
    script_path = shutil.copy(Path(__file__).with_name("sockeye_counter.py"), trial.work_directory)
    command = [trial.command, script_path, "--config", "sockeye.yaml", "--output", "model"]
    for option, name in (("--", "train"), ("--validation-", "valid")):
        command += [f"{option}source", f"{trial.corpus_directory}/{name}.ids.{SOURCE_LANG}"]
        command += [f"{option}target", f"{trial.corpus_directory}/{name}.ids.{TARGET_LANG}"]
    process_result = run_process(command, trial.work_directory, trial.environment)
    intervals = pairwise([(0.0, 0.0), *process_result.parse_matches(r"Real target tokens: (\d+)")])
    reports = [
        IntervalReport(step, tokens, tokens / (end - start))
        for step, ((start, _), (end, tokens)) in enumerate(intervals, 1)
    ]
    return Measurement.from_reports(trial, reports, process_result.parse_number(r"trainable: (\d+)"), process_result)


TOOLKIT = Toolkit(
    name="Sockeye",
    command="python",
    module="sockeye",
    shapes=(TransformerShape,),
    steps={"fp32": (5, 20)},
    time_training=time_training,
)
