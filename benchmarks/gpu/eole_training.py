"""Training with Eole 0.6.4.

Eole trains with PyTorch's memory-efficient attention whatever `self_attn_backend` is, and has no fused Adam option:
it uses optimi's Triton kernels in pure bf16, and `torch.optim.Adam` with `use_amp`.
"""

import json
from functools import cache
from pathlib import Path

from benchmarks.gpu.corpus import TokenizedCorpus
from benchmarks.gpu.process import PythonProcess
from benchmarks.gpu.shapes import DROPOUT, LABEL_SMOOTHING, Shape

WORKER_COUNT = 2
MAX_BUCKET_SIZE = 262_144  # Eole's default. A larger bucket has less padding.
VARIANTS = {
    "eole-bf16": {"use_amp": False},
    "eole-amp": {"use_amp": True},
    "eole-bf16-compile": {"use_amp": False, "torch_compile": True},
    "eole-amp-compile": {"use_amp": True, "torch_compile": True},
}


def get_bucket_size(corpus: TokenizedCorpus) -> int:
    return min(len(corpus.lengths) // WORKER_COUNT, MAX_BUCKET_SIZE)


def count_batches(padded_lengths: list[int], batch_size: int) -> int:
    """How many batches Eole makes of sorted pairs, whose longer sides have `padded_lengths`."""
    batch_count, pair_count, max_length = 1, 0, 0
    for length in padded_lengths:
        pair_count, max_length = pair_count + 1, max(max_length, length)
        if pair_count * max_length > batch_size:
            batch_count, pair_count, max_length = batch_count + 1, 1, length
    return batch_count


@cache
def calibrate_batch_size(corpus: TokenizedCorpus, target_tokens: int) -> int:
    """The `batch_size`, which counts padding, that gives batches of `target_tokens` real target tokens on average."""
    bucket = sorted(corpus.lengths[::WORKER_COUNT][: get_bucket_size(corpus)].tolist())
    padded_lengths = [max(source, target + 2) for source, target in bucket]
    expected_batch_count = sum(target + 1 for _, target in bucket) / target_tokens
    batch_size = target_tokens
    for _ in range(4):
        batch_size = round(batch_size * count_batches(padded_lengths, batch_size) / expected_batch_count)
    return batch_size


def start_training(corpus: TokenizedCorpus, shape: Shape, variant: str, device: str, directory: Path) -> PythonProcess:
    paths = {"path_src": str(corpus.directory / "source.txt"), "path_tgt": str(corpus.directory / "target.txt")}
    config = {  # without `seed`, which would restrict cuDNN to deterministic algorithms
        "report_every": 20,
        "src_vocab": str(corpus.directory / "vocabulary.txt"),
        "src_vocab_size": corpus.vocabulary_size,
        "share_vocab": True,
        "data": {"corpus": paths},
        "model": shape.build_eole_model() | {"share_embeddings": True, "share_decoder_embeddings": True},
        "training": VARIANTS[variant]
        | {
            "model_path": str(directory / "model"),
            "gpu_ranks": [0] if device == "cuda" else [],
            "compute_dtype": "bf16",
            "num_workers": WORKER_COUNT,
            "prefetch_factor": 20,  # a longer queue would still be filling, and competing for the GIL, after warm-up
            "bucket_size": get_bucket_size(corpus),
            "batch_type": "tokens",
            "batch_size": calibrate_batch_size(corpus, shape.batch_tokens),
            "normalization": "tokens",
            "optim": "adam",
            "adam_beta2": 0.98,
            "learning_rate": 0.0002,
            "max_grad_norm": 0,
            "param_init_method": "xavier_uniform",
            "dropout": [DROPOUT],
            "attention_dropout": [0.0],
            "label_smoothing": LABEL_SMOOTHING,
            "log_attention_entropy": False,
            "train_steps": 1_000_000,
            "save_checkpoint_steps": 0,
            "keep_checkpoint": 0,
        },
    }
    directory.mkdir()
    (directory / "config.json").write_text(json.dumps(config, indent=1))
    return PythonProcess("benchmarks.gpu.eole_training_worker", [directory], directory.with_suffix(".log"))
