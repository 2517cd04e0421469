"""The `DecodingBackend` contract, for the eager, cpu and cuda backends. The cuda backend also runs on a CPU."""

import copy
import math

import numpy as np
import pytest
import torch

from nmt.backends import CpuBackend, DecodingBatch, DecodingOptions, EagerBackend
from nmt.backends.cuda.backend import CudaBackend
from nmt.search import SearchConfig
from nmt.search.constraints import LexicalConstraint
from nmt.tokenization import SpecialIds
from tests.backends.factories import build_lowerable_model, build_token_masks, compute_log_prob_errors
from tests.model_factories import SPECIAL_IDS, VOCAB_SIZE, pack_batch

BACKENDS = {
    "eager": lambda model, masks: EagerBackend([model], masks),
    "cpu": lambda model, masks: CpuBackend([model], masks),
    "cuda": lambda model, masks: CudaBackend(
        copy.deepcopy(model).to("cuda" if torch.cuda.is_available() else "cpu"), *masks, torch.float32
    ),
}
ID_LAYOUTS = {
    "default": SPECIAL_IDS,
    "bos=pad": SpecialIds(pad=23, unk=1, bos=23, eos=0),
    "bos=eos": SpecialIds(pad=1, unk=22, bos=21, eos=21),
}
SOURCES = [[4, 9], [7, 12, 5, 20, 6, 6, 18, 11, 4], [15], [8, 19, 10, 13, 17]]
SETTINGS = {"beam": 3, "n_best": 2, "max_length_ratio": 0.5, "max_length_margin": 4}
MAX_LENGTHS = [5, 8, 4, 6]


@pytest.fixture(params=BACKENDS)
def create_backend(request):
    return lambda model, **mask_fields: BACKENDS[request.param](model, build_token_masks(model)._replace(**mask_fields))


@pytest.fixture(
    params=[
        *(("transformer", layout) for layout in ID_LAYOUTS),
        *((name, "bos=pad") for name in ("transformer t5", "bahdanau")),
        *((name, "bos=eos") for name in ("transformer bart", "luong-global")),
    ],
    ids="-".join,
)
def model(request):
    """A model with an EOS bias for which some hypotheses end before their maximum length."""
    name, layout = request.param
    model = build_lowerable_model(name, ID_LAYOUTS[layout])
    model.output_bias[model.special_ids.eos] += 1
    return model


def generate_hypotheses(backend, sources=SOURCES, pruning_margin=math.inf, target_prefix=(), **settings):
    options = DecodingOptions(SearchConfig(**SETTINGS | settings), pruning_margin, target_prefix)
    return backend.generate(DecodingBatch(sources), options)


def assert_results_equal(results, expected_results):
    for hypotheses, expected in zip(results, expected_results, strict=True):
        assert [(h.ids, h.truncated) for h in hypotheses] == [(h.ids, h.truncated) for h in expected]
        assert [h.score for h in hypotheses] == pytest.approx([h.score for h in expected], abs=1e-3)


def decode_greedily(model, source, max_length, target_prefix):
    """Return the argmax decoding of `source`, with one full forward pass per token."""
    token_ids, eos_id = [], model.special_ids.eos
    while len(token_ids) < max_length:
        batches = (pack_batch([ids], special_ids=model.special_ids) for ids in (source, [*target_prefix, *token_ids]))
        logits = model.compute_logits(model(*batches))[len(target_prefix) + len(token_ids)]
        logits[[*build_token_masks(model).suppressed_ids, *([] if token_ids else [eos_id])]] = -torch.inf
        if (token_id := int(logits.argmax())) == eos_id:
            break
        token_ids.append(token_id)
    return token_ids


@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_hypotheses_equal_those_of_the_eager_backend(name, model):
    backend, reference = (BACKENDS[key](model, build_token_masks(model)) for key in (name, "eager"))
    for options in {}, {"length_penalty": 0}, {"n_best": 1, "pruning_margin": 1.0}, {"target_prefix": (5, 14)}:
        assert_results_equal(generate_hypotheses(backend, **options), generate_hypotheses(reference, **options))


def test_results_are_independent_of_the_batch(create_backend, model):
    backend = create_backend(model)
    assert_results_equal(generate_hypotheses(backend), [generate_hypotheses(backend, [ids])[0] for ids in SOURCES])


@pytest.mark.parametrize("target_prefix", [(), (14,)], ids=["no prefix", "prefix"])
def test_beam_size_one_equals_greedy_search(create_backend, model, target_prefix):
    results = generate_hypotheses(create_backend(model), target_prefix=target_prefix, beam=1, n_best=1)
    expected = [decode_greedily(model, *case, target_prefix) for case in zip(SOURCES, MAX_LENGTHS, strict=True)]
    assert [best.ids for (best,) in results] == expected


@pytest.mark.parametrize("prefix_length", [0, 1, 3])
def test_scores_equal_a_forced_pass_after_the_target_prefix(create_backend, model, prefix_length):
    target_prefix = (model.special_ids.unk, 14, 5)[:prefix_length]  # a prefix may contain suppressed ids
    results = generate_hypotheses(create_backend(model), target_prefix=target_prefix, length_penalty=0.6)
    assert max(compute_log_prob_errors(model, results, SOURCES, target_prefix)) < 1e-3
    for best, second in results:
        assert best.score >= second.score
        assert best.score == pytest.approx(best.log_prob / (len(best.ids) + 1) ** 0.6, rel=1e-5)


def test_the_length_limit_is_per_sentence_and_excludes_the_prefix(create_backend, model):
    model.output_bias[model.special_ids.eos] = -100
    backend = create_backend(model)
    for target_prefix in (), (5, 14):
        results = generate_hypotheses(backend, target_prefix=target_prefix, n_best=1)
        assert [(len(best.ids), best.truncated) for (best,) in results] == [(length, True) for length in MAX_LENGTHS]


def test_eos_requires_a_visible_token(create_backend, model):
    blank_id = 4
    model.output_bias[model.special_ids.eos] += 100
    model.output_bias[blank_id] += 50
    backend = create_backend(model, is_visible=np.arange(VOCAB_SIZE) != blank_id)
    for hypotheses in generate_hypotheses(backend, target_prefix=(14,), length_penalty=0):
        assert not hypotheses[0].truncated
        assert all({*hypothesis.ids} - {blank_id} or hypothesis.truncated for hypothesis in hypotheses)


def test_suppressed_ids_are_never_generated(create_backend, model):
    suppressed_ids = [*build_token_masks(model).suppressed_ids, 9]
    model.output_bias[suppressed_ids] += 30
    results = generate_hypotheses(create_backend(model, suppressed_ids=suppressed_ids))
    generated_ids = {token_id for hypotheses in results for hypothesis in hypotheses for token_id in hypothesis.ids}
    assert generated_ids and generated_ids.isdisjoint([*suppressed_ids, model.special_ids.eos])


def test_a_model_without_finite_scores_yields_no_hypotheses(create_backend):
    model = build_lowerable_model("transformer")
    model.output_bias[:] = torch.nan
    assert generate_hypotheses(create_backend(model)) == [[]] * len(SOURCES)


@pytest.mark.parametrize("backend_class", [EagerBackend, CpuBackend])
@pytest.mark.parametrize("search", ["sampling", "constraints", "ensemble"])
def test_host_search_variants_score_after_the_target_prefix(backend_class, search, model):
    backend = backend_class([model] * (2 if search == "ensemble" else 1), build_token_masks(model))
    batch = DecodingBatch(
        SOURCES,
        seeds=[[seed] for seed in range(len(SOURCES))],
        constraints=[[LexicalConstraint((7,), (7,))]] * len(SOURCES) if search == "constraints" else (),
        is_word_boundary=np.ones(VOCAB_SIZE, bool),
    )
    config = SearchConfig(**SETTINGS | {"n_best": 1, "temperature": 1 if search == "sampling" else None})
    results = backend.generate(batch, DecodingOptions(config, target_prefix=(5, 14)))
    assert max(compute_log_prob_errors(model, results, SOURCES, (5, 14))) < 1e-3
    assert search != "constraints" or all(7 in best.ids for (best,) in results)
