"""Measure the time per decoding step with local and global attention at several source lengths.

python benchmarks/benchmark_window.py

The weights are random, since the time does not depend on them. Use an idle machine.
"""

import statistics
import time

import torch

from nmt.models import Seq2Seq, TokenBatch
from nmt.ops.allocator import configure_allocator_and_kernel_cache
from nmt.tokenization import SpecialIds
from nmt.training import load_config

PRESETS = "luong-global", "luong-local-m", "luong-local-p"
SPECIAL_IDS = SpecialIds(pad=0, unk=1, bos=2, eos=3)
BATCH_SIZE, VOCAB_SIZE, STEP_COUNT, ROUND_COUNT = 32, 4000, 20, 9


@torch.inference_mode()
def measure_step_times(score: str, source_length: int) -> list[float]:
    """Return each preset's median milliseconds per step, measured in interleaved rounds."""
    token_ids = torch.randint(len(SPECIAL_IDS), VOCAB_SIZE, (BATCH_SIZE, source_length - 1)).tolist()
    source = TokenBatch.pack(token_ids, SPECIAL_IDS, torch.device("cpu"))
    configs = [load_config(preset, {"model.decoder.attention.score": score}) for preset in PRESETS]
    models = [Seq2Seq(config.model, VOCAB_SIZE, SPECIAL_IDS).eval() for config in configs]
    initial_states, timings = [model.encode_and_init_state(source) for model in models], [[] for _ in models]
    for _ in range(ROUND_COUNT):
        for model, (cache, state), step_times in zip(models, initial_states, timings, strict=True):
            start_time = time.perf_counter()
            for _ in range(STEP_COUNT):
                hidden_states, state, _ = model.decode_step(source.ids[:BATCH_SIZE], cache, state)
                model.compute_logits(hidden_states).log_softmax(dim=1)
            step_times.append((time.perf_counter() - start_time) / STEP_COUNT * 1000)
    return [statistics.median(step_times) for step_times in timings]


if __name__ == "__main__":
    configure_allocator_and_kernel_cache()
    print("| Score | Source tokens |", " | ".join(PRESETS), "|\n|---|--:|--:|--:|--:|")
    for score in ("general", "concat"):
        for source_length in (20, 200, 1000):
            cells = (f"{milliseconds:.2f}" for milliseconds in measure_step_times(score, source_length))
            print(f"| {score} | {source_length:,} |", " | ".join(cells), "|", flush=True)
