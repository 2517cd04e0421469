"""The trainer: a model, its optimizer and its batch iterator, advanced one step at a time."""

from collections.abc import Generator, Mapping, Sequence
from itertools import batched, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nmt.config import format_name_suggestion
from nmt.data import ParallelCorpus, TokenizedCorpus
from nmt.data.batch_sampler import TokenBatchSampler
from nmt.data.prefetching import prefetch_items
from nmt.errors import UserError
from nmt.models import Seq2Seq
from nmt.models.static_batch import supports_static_batches
from nmt.ops import Dropout
from nmt.ops.allocator import configure_allocator_and_kernel_cache
from nmt.ops.devices import resolve_dtype
from nmt.tokenization import Tokenizer
from nmt.training.auto_hyperparameters import AutoHyperparameters, choose_batch_tokens
from nmt.training.compilation import compile_layers, should_compile
from nmt.training.config import RunConfig
from nmt.training.distributed import DistributedContext
from nmt.training.fine_tuning import build_base_translator, map_base_state_dict
from nmt.training.gradients import GradientAccumulator, LossModule, ParallelBatch
from nmt.training.guided_alignment import GuidedAlignmentTargets
from nmt.training.optimizer import FlatMixedPrecisionOptimizer
from nmt.training.schedule import TrainingSchedule
from nmt.training.self_replay import SelfReplay

STATIC_DEVICES = {"cuda"}  # the device types on which `training.cuda_graphs` applies
SHAPE_SAMPLE_EPOCHS = 3  # each epoch has different batches
SHAPE_SAMPLE_SIZE = 3000  # batches that set the static shapes before the first step
REPLAY_SEED = 1  # separates the random stream of the replayed sources from the others


class TrainStepOutput(NamedTuple):
    """The result of a step, summed over all ranks. The device may not have computed its tensors yet."""

    losses: dict[str, Tensor]  # `loss` (cross-entropy) and auxiliary losses, summed over the tokens
    token_count: int
    is_applied: Tensor  # False if the gradient was not finite


class Trainer:
    def __init__(
        self,
        config: RunConfig,
        tokenizer: Tokenizer,
        corpus: ParallelCorpus,
        distributed: DistributedContext | None = None,
        batches_per_update: int | None = None,
        weights: Mapping[str, Tensor] | None = None,
        batch_tokens: int | None = None,
    ) -> None:
        """Build the model of `config`, and the batches of `corpus`.

        A resumed run passes the `batches_per_update` and `batch_tokens` of its checkpoint. Fine-tuning passes the base
        model's `weights`.
        """
        self.config, self.distributed = config.training, distributed or DistributedContext()
        self.batches_per_update = batches_per_update or self.config.accumulation * self.distributed.world_size
        if self.batches_per_update % self.distributed.world_size:
            raise UserError(
                f"The run's batches per step ({self.batches_per_update}) must be divisible by the process count "
                f"({self.distributed.world_size}). Resume with a divisor as the count, or choose another `output`."
            )
        self.device = self.distributed.resolve_device(self.config.device)
        self.dtype = resolve_dtype(self.config.precision, self.device)
        self.corpus = TokenizedCorpus(corpus, tokenizer, config.model.input_type)
        token_count = self.corpus.target_token_count + self.corpus.pair_count
        epoch_tokens = token_count * self.corpus.samples_per_epoch / self.corpus.pair_count
        self.batch_tokens = batch_tokens or choose_batch_tokens(
            self.config, epoch_tokens / self.batches_per_update, self.device
        )
        self.batch_sampler = TokenBatchSampler(self.corpus, self.batch_tokens, config.data.max_length, config.seed)
        self._stream = self._iterate_batches(0)
        links_path = self.config.links
        alignment_targets = (
            GuidedAlignmentTargets(Path(links_path).expanduser(), self.config.links_weight, config.data, tokenizer)
            if links_path
            else None
        )
        configure_allocator_and_kernel_cache()  # after preprocessing, so that its memory returns to the OS
        torch.manual_seed(config.seed)
        self.model = Seq2Seq(config.model, len(tokenizer), tokenizer.special_ids).to(self.device)
        base_state = map_base_state_dict(self.model, weights) if weights else {}
        if base_state:
            self.model.load_state_dict(base_state)
        _freeze_parameters(self.model, self.config.freeze)
        self._use_static_shapes = self.config.cuda_graphs and self.device.type in STATIC_DEVICES
        use_cuda_graph = self._use_static_shapes and self.distributed.world_size == 1
        self.optimizer = FlatMixedPrecisionOptimizer(self.model, self.config, self.dtype, use_cuda_graph)
        self.hyperparameters = AutoHyperparameters(
            config,
            vocab_size=len(tokenizer),
            parameters_per_token=len(self.optimizer.weights) / token_count,
            epoch_tokens=epoch_tokens,
            on_cpu=self.device.type == "cpu",
        )
        self._self_replay = (
            SelfReplay(build_base_translator(config, tokenizer, base_state, self.device), self.batch_tokens)
            if self.config.self_replay
            else None
        )
        _enable_dropout(self.model, self.config.dropout)
        self.accumulator = self._build_gradient_accumulator(alignment_targets)

    @property
    def updates_per_epoch(self) -> float:
        return self.batch_sampler.batches_per_epoch / self.batches_per_update

    def train_step(self, learning_rate: float) -> TrainStepOutput:
        """Run one optimizer step at `learning_rate`, without synchronizing with the device."""
        distributed, (batches, token_count) = self.distributed, next(self._stream)
        regularization = self.hyperparameters.get_regularization(
            self.optimizer.step_count / self.updates_per_epoch, learning_rate
        )
        if not distributed.is_main_process:  # seed per rank and step: distinct dropout masks, and no state to save
            seeds = np.random.SeedSequence([self.batch_sampler.seed, distributed.rank, self.optimizer.step_count])
            torch.manual_seed(seeds.generate_state(1).item())
        if self._self_replay:
            self._accumulate_replay_gradients(self._self_replay)
        loss_sums = self.accumulator.accumulate_gradients(batches, token_count / distributed.world_size, regularization)
        total_losses = distributed.all_reduce_sum(torch.stack(list(loss_sums.values())))
        return TrainStepOutput(
            dict(zip(loss_sums, total_losses, strict=True)), token_count, self.optimizer.step(learning_rate)
        )

    def state_dict(self) -> dict[str, Tensor]:
        rng_states = {"random/cpu": torch.get_rng_state()}
        if self.device.type == "cuda":
            rng_states["random/cuda"] = torch.cuda.get_rng_state(self.device)
        return self.optimizer.state_dict() | rng_states

    def restore_state(self, state: Mapping[str, Tensor], step: int) -> None:
        """Load `state` from `state_dict`, and position the batch iterator at `step`."""
        self.optimizer.load_state_dict(state)
        self.optimizer.step_count = step
        self._stream.close()
        self._stream = self._iterate_batches(step)
        torch.set_rng_state(state["random/cpu"])
        if self.device.type == "cuda" and "random/cuda" in state:
            torch.cuda.set_rng_state(state["random/cuda"], self.device)

    def _accumulate_replay_gradients(self, replay: SelfReplay) -> None:
        """Add the gradient of this rank's replay loss. It has no dropout, so it is 0 at the base weights."""
        _enable_dropout(self.model, False)
        loss = replay.compute_loss(
            self.model, [self.batch_sampler.seed, self.distributed.rank, self.optimizer.step_count, REPLAY_SEED]
        )
        self.optimizer.scale_loss(self.config.self_replay * loss).backward()
        self.optimizer.accumulate_gradients()
        _enable_dropout(self.model, self.config.dropout)

    def _iterate_batches(self, step: int) -> Generator[tuple[list[ParallelBatch], int], None, None]:
        """Yield this process's batches for each step from `step` on, with the target token count of all processes."""
        stream = self.batch_sampler.iterate_batches(step * self.batches_per_update)
        steps = (
            (
                [
                    ParallelBatch(*self.corpus[entries])
                    for entries in batches[self.distributed.rank :: self.distributed.world_size]
                ],
                sum(int(entries["target"].sum()) + len(entries) for entries in batches),  # with EOS
            )
            for batches in batched(stream, self.batches_per_update)
        )
        return steps if self.device.type == "cpu" else prefetch_items(steps)

    def _build_gradient_accumulator(self, alignment_targets: GuidedAlignmentTargets | None) -> GradientAccumulator:
        config, loss_module = self.config, LossModule(self.model, self.config.label_smoothing, alignment_targets)
        uses_sampled_softmax = config.softmax_sample not in ("auto", 0)
        if (
            not self._use_static_shapes
            or alignment_targets
            or uses_sampled_softmax
            or self._self_replay
            or not supports_static_batches(self.model)
        ):
            return GradientAccumulator(loss_module, self.optimizer, self.distributed, use_static_batches=False)
        accumulator = GradientAccumulator(loss_module, self.optimizer, self.distributed, use_static_batches=True)
        sample_size = min(SHAPE_SAMPLE_EPOCHS * self.batch_sampler.batches_per_epoch, SHAPE_SAMPLE_SIZE)
        accumulator.reserve_shapes(islice(self.batch_sampler.iterate_batches(0), sample_size))
        step_flop_count = (
            6 * len(self.optimizer.weights) * self.batch_tokens * self.batches_per_update / self.distributed.world_size
        )
        if should_compile(config, TrainingSchedule(config, self.updates_per_epoch).total_steps, step_flop_count):
            compile_layers(self.model, self.device)
        return accumulator


def _enable_dropout(model: Seq2Seq, is_enabled: bool) -> None:
    for module in model.modules():
        if isinstance(module, Dropout):
            module.train(is_enabled)


def _freeze_parameters(model: Seq2Seq, prefixes: Sequence[str]) -> None:
    """Disable the gradients of the parameters of `model` whose dotted names start with one of `prefixes`."""
    parameters = dict(model.named_parameters())
    valid_prefixes = {
        ".".join(name.split(".")[:depth]) for name in parameters for depth in range(1, name.count(".") + 2)
    }
    for prefix in prefixes:
        if prefix not in valid_prefixes:
            hint = format_name_suggestion(
                prefix, (name for name in valid_prefixes if name.count(".") <= prefix.count("."))
            )
            raise UserError(f"training.freeze: the model has no module '{prefix:.80}'. {hint}")
        for name, parameter in parameters.items():
            if f"{name}.".startswith(f"{prefix}."):
                parameter.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in parameters.values()):
        raise UserError("training.freeze covers every parameter, which leaves nothing to train. Remove an entry.")
