from pathlib import Path

import numpy as np
import pytest
import torch

import nmt
from nmt.alignment import format_links
from nmt.alignment.pairs import read_pairs
from nmt.alignment.parameters import ALIGNER_FILE, AlignerParameters
from nmt.attention import AttentionOutputs
from nmt.data import get_sample_data_config
from nmt.io.files import get_bundled_path
from nmt.text.words import split_words
from nmt.training.guided_alignment import GuidedAlignmentTargets
from nmt.training.run_directory import read_metrics
from tests.model_factories import MODEL_VARIANTS, build_tiny_model, generate_sentences, pack_batch


def read_training_pairs(short_run_overrides):
    return read_pairs(*(Path(f"{short_run_overrides['data.train']}.{lang}") for lang in ("en", "de")))


def test_targets_map_each_token_to_the_tokens_of_its_aligned_words(training_result):
    tokenizer = nmt.Translator.load(training_result.output).tokenizer
    alignment_targets = GuidedAlignmentTargets(
        get_bundled_path("data") / "train.links", 0.5, get_sample_data_config(), tokenizer
    )
    pairs = read_pairs(get_bundled_path("data") / "train.en", get_bundled_path("data") / "train.de")
    pair = next(pair for pair in pairs if pair[1].endswith(" gesehen."))
    source, target = tokenizer.encode(pair)
    aligned_targets, unaligned_targets = alignment_targets.build_targets(
        [source, source], [target, target[1:]], (2, 40, 40)
    )
    source_index, target_index = (
        tokenizer.convert_ids_to_tokens(source).index("▁seen"),
        tokenizer.convert_ids_to_tokens(target).index("▁gesehen"),
    )
    assert np.flatnonzero(aligned_targets[target_index]).tolist() == [source_index]
    assert aligned_targets[target_index, source_index] == 0.5
    assert not aligned_targets[len(target) - 1 :].any() and not unaligned_targets.any()


@pytest.mark.parametrize("preset", ["transformer", "luong-global"])
def test_guided_head_learns_arbitrary_alignments(short_run_overrides, tmp_path, preset):
    pairs = read_training_pairs(short_run_overrides)
    lines = [format_links((0, j) for j in range(len(split_words(target)))) for _, target in pairs]
    (tmp_path / "links").write_text("\n".join([*lines[:-1], "", "", ""]))
    guided_overrides = {"training.links": str(tmp_path / "links"), "training.links_weight": 2, "training.steps": 40}
    result = nmt.train(
        preset, short_run_overrides | guided_overrides | {"training.learning_rate": 0.02, "training.validations": 1}
    )
    heads = [
        alignment.pool_to_words(alignment.attention["cross.0"][0, 0])
        for alignment in nmt.Aligner.load(result.output).align(pairs)
    ]
    assert np.concatenate([head.argmax(axis=1) == 0 for head in heads]).mean() > 0.9
    assert any("alignment" in record for record in read_metrics(result.output))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0-0\n" * 59, "ends before pair 60"),
        ("0-0\n" * 61, "continues after"),
        ("0-99\n", "line 1: the link"),
        ("\n" * 60, "no links"),
    ],
)
def test_links_that_mismatch_the_corpus_are_rejected(short_run_overrides, tmp_path, text, message):
    (tmp_path / "links").write_text(text)
    with pytest.raises(nmt.UserError, match=message):
        nmt.train("transformer", short_run_overrides | {"training.links": str(tmp_path / "links")})


def test_training_stores_a_calibration_and_fine_tuning_adds_to_it(training_result, short_run_overrides):
    base_parameters = AlignerParameters.load(training_result.output)
    overrides = {key: value for key, value in short_run_overrides.items() if not key.startswith("model")}
    tuned_result = nmt.train(
        "transformer", overrides | {"training.init_from": str(training_result.output), "training.steps": 4}
    )
    assert (tuned_result.output / ALIGNER_FILE).is_file()
    assert (
        AlignerParameters.load(tuned_result.output).lexicon.target_seen.total
        > base_parameters.lexicon.target_seen.total
        > 0
    )


@pytest.mark.parametrize("name", [name for name in MODEL_VARIANTS if name not in ("rnn", "luong none")])
def test_alignment_loss_is_the_cross_entropy_of_one_head_in_any_layout(name):
    model, batches, losses = (
        build_tiny_model(*MODEL_VARIANTS[name]),
        (generate_sentences(5, 2), generate_sentences(3, 6, seed=1)),
        [],
    )
    for pad_to_multiple in (False, True):
        source, target = (pack_batch(batch, pad_to_multiple) for batch in batches)
        alignment_targets = torch.zeros(2, target.layout.max_length, source.layout.max_length)
        alignment_targets[1, 0, 1] = 2
        losses.append(
            model.compute_loss(source, target, alignment_targets=alignment_targets).auxiliary_losses["alignment"].item()
        )
    model(*map(pack_batch, batches), attention_outputs := AttentionOutputs(need_weights=True))
    last_layer_weights = [weights for name, weights in attention_outputs.weights.items() if name.startswith("cross")][
        -1
    ]
    assert losses == pytest.approx([-2 * (last_layer_weights[4, -1, 0, 1] + 1e-6).log().item()] * 2, abs=1e-4)
