"""Compile the CPU kernels of the presets named as arguments in two processes. First use compiles them in one."""

import multiprocessing
import sys

DEFAULT_PRESETS = "transformer", "bahdanau", "luong-global"
VOCAB_SIZE = 16
SPECIAL_IDS = {"pad": 0, "unk": 1, "bos": 2, "eos": 3}

# Imports are function-local, so that the two processes load torch concurrently.


def build_models(presets):
    from nmt.models import Seq2Seq
    from nmt.tokenization import SpecialIds
    from nmt.training import load_config

    return [Seq2Seq(load_config(preset).model, VOCAB_SIZE, SpecialIds(**SPECIAL_IDS)) for preset in presets]


def compile_training_kernels(presets):
    import torch

    from nmt.alignment.lexicon import Lexicon
    from nmt.models import TokenBatch
    from nmt.ops.devices import resolve_dtype

    device = torch.device("cpu")
    for model in build_models(presets):
        batch = TokenBatch.pack([[4, 5]], model.special_ids, device)
        model.to(resolve_dtype("auto", device)).compute_loss(batch, batch).total.backward()
    Lexicon.create_empty().fit_counts([("a b", "c d")])


def compile_translation_kernels(presets):
    import numpy as np
    import torch

    from nmt.backends import CpuBackend, DecodingBatch, DecodingOptions, Shortlist, TokenMasks
    from nmt.ops.kernels.gemm_microkernel import HAS_INT8
    from nmt.search import SearchConfig

    shortlist = Shortlist.from_corpus([[4, 5]], [[4, 5]], VOCAB_SIZE)
    masks = TokenMasks([SPECIAL_IDS["pad"]], np.ones(VOCAB_SIZE, bool))
    with torch.inference_mode():
        for model in build_models(presets):
            backend = CpuBackend([model.eval()], masks, int8=HAS_INT8, shortlist=shortlist)
            backend.generate(DecodingBatch([[4, 5]]), DecodingOptions(SearchConfig()))


if __name__ == "__main__":
    presets = sys.argv[1:] or DEFAULT_PRESETS
    training_process = multiprocessing.get_context("spawn").Process(target=compile_training_kernels, args=[presets])
    training_process.start()
    compile_translation_kernels(presets)
    training_process.join()
    raise SystemExit(training_process.exitcode)
