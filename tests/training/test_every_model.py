"""Every model variant learns and resumes through `Trainer.train_step`."""

import random

import numpy as np
import pytest
import torch

from nmt.alignment.attention_extraction import extract_attention
from nmt.data import InMemoryCorpus
from nmt.models import Seq2Seq
from nmt.training import load_config
from nmt.training.trainer import Trainer
from tests.backends.factories import run_search
from tests.model_factories import MODEL_VARIANTS, SPECIAL_IDS, build_tiny_model_settings

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


class DigitTokenizer:
    """A tokenizer with one id for each digit."""

    model = b"digits"
    special_ids = SPECIAL_IDS
    language_tags = ()
    default_language_tag = ""

    def __len__(self):
        return 14

    def encode(self, texts, side="source", prefix=None):
        return [[4 + int(digit) for digit in text] for text in texts]

    def get_source_prefix(self, source_lang, target_lang):
        return []

    get_target_prefix = get_source_prefix

    def convert_ids_to_tokens(self, ids):
        return list(map(str, ids))


def generate_digit_strings(string_count, seed):
    generator = random.Random(seed)
    return ["".join(generator.sample("0123456789", generator.randint(2, 4))) for _ in range(string_count)]


def build_trainer(name, dropout, **training):
    preset, changes = MODEL_VARIANTS[name]
    model = build_tiny_model_settings(preset, changes | {"dropout": dropout}, dim=32, layers=1)
    config = load_config(preset, {"training": {"batch_tokens": 256, "device": "cpu"} | training})
    config = config.model_copy(update={"model": type(config.model).model_validate(model)})
    texts = generate_digit_strings(3000, seed=0)
    return Trainer(config, DigitTokenizer(), InMemoryCorpus.from_pairs(zip(texts, texts, strict=True)))


def train_copy_model(name, **training):
    """Train variant `name` until it copies 90% of unseen strings exactly, and return the model in fp32."""
    trainer, sources = (
        build_trainer(name, dropout=0, **training),
        DigitTokenizer().encode(generate_digit_strings(50, seed=1)),
    )
    model = Seq2Seq(trainer.model.config, len(DigitTokenizer()), SPECIAL_IDS).to(trainer.device).eval()
    for _ in range(25):
        for _ in range(25):
            trainer.train_step(learning_rate=0.015)
        model.load_state_dict(trainer.optimizer.get_model_state(use_ema=True))
        hypotheses = run_search(model, sources, beam=2, max_length_ratio=1, max_length_margin=1)
        if sum(best.ids == source for (best,), source in zip(hypotheses, sources, strict=True)) >= 45:
            return model
    pytest.fail(f"{name} did not learn to copy")


@pytest.mark.parametrize("name", MODEL_VARIANTS)
def test_a_copy_task_is_learned(name):
    train_copy_model(name, precision="fp32")


@needs_cuda
@pytest.mark.parametrize("name", MODEL_VARIANTS)
def test_a_copy_task_is_learned_on_cuda(name):
    assert train_copy_model(name, device="auto").device.type == "cuda"


def test_a_copy_models_alignment_is_the_diagonal():
    # A pointwise encoder does not mix positions, so each token is available only at its own index.
    model, sources = train_copy_model("convs2s pointwise"), DigitTokenizer().encode(["3141", "59", "2680"])
    for attention in extract_attention(model, sources, sources):
        token_count = len(attention.source)
        assert attention.last_layer_weights.shape == (token_count + 1, token_count + 1)
        assert attention.last_layer_weights[:token_count].argmax(axis=1).tolist() == list(range(token_count))
        np.testing.assert_allclose(attention.last_layer_weights.sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("name", MODEL_VARIANTS)
def test_resuming_is_exact(name):
    reference_trainer = build_trainer(name, dropout=0.1)
    for step in range(4):
        if step == 2:
            saved_state = {key: tensor.clone() for key, tensor in reference_trainer.state_dict().items()}
        reference_trainer.train_step(learning_rate=0.01)
    expected = reference_trainer.state_dict()
    resumed_trainer = build_trainer(name, dropout=0.1)
    resumed_trainer.restore_state(saved_state, step=2)
    for _ in range(2):
        resumed_trainer.train_step(learning_rate=0.01)
    assert all(torch.equal(tensor, expected[key]) for key, tensor in resumed_trainer.state_dict().items())


@pytest.mark.parametrize(("name", "optimizer"), [*((name, "muon") for name in MODEL_VARIANTS), ("transformer", "adam")])
def test_train_step_does_not_synchronize_with_the_device(name, optimizer, monkeypatch):
    # A meta tensor has no values, so reading one, or giving a result a shape that depends on one, is an error.
    monkeypatch.setattr("nmt.training.distributed.resolve_device", lambda name: torch.device("meta"))
    trainer = build_trainer(name, dropout=0.1, precision="bf16", optimizer=optimizer, batch_tokens=8)
    assert trainer.train_step(learning_rate=0.01).is_applied.is_meta


def test_accumulating_two_batches_equals_their_concatenation():
    accumulating_trainer, combined_trainer = (
        build_trainer("transformer", 0, precision="fp32", accumulation=n) for n in (2, 1)
    )
    first_batch, second_batch = (next(combined_trainer.batch_sampler.iterate_batches(n)) for n in (0, 1))
    combined_trainer.batch_sampler.iterate_batches = lambda _: iter([np.concatenate([first_batch, second_batch])])
    combined_trainer.restore_state(combined_trainer.state_dict(), step=0)
    torch.testing.assert_close(
        accumulating_trainer.train_step(learning_rate=0.01), combined_trainer.train_step(learning_rate=0.01)
    )
    momentum = [
        {name: tensor for name, tensor in trainer.state_dict().items() if name.startswith("momentum")}
        for trainer in (accumulating_trainer, combined_trainer)
    ]
    torch.testing.assert_close(*momentum, atol=1e-7, rtol=1e-4)
