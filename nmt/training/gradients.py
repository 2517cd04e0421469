"""The forward and backward passes of a training step."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nmt.errors import UserError
from nmt.models import Seq2Seq, TokenBatch
from nmt.models.static_batch import StaticBatch
from nmt.ops.cuda_graphs import GraphedFunction
from nmt.training.auto_hyperparameters import RegularizationSettings
from nmt.training.batch_shapes import BatchShapeTable
from nmt.training.data_parallel import DataParallelLoss
from nmt.training.distributed import DistributedContext
from nmt.training.guided_alignment import GuidedAlignmentTargets
from nmt.training.optimizer import FlatMixedPrecisionOptimizer

logger = logging.getLogger(__name__)


class ParallelBatch(NamedTuple):
    """Sentence pairs as token ids on the host, without EOS."""

    sources: Sequence[Any]
    targets: Sequence[np.ndarray]


class LossModule(nn.Module):
    """The training loss as a module's `forward`, which is the only method that DistributedDataParallel wraps."""

    def __init__(
        self, model: Seq2Seq, label_smoothing: float, alignment_targets: GuidedAlignmentTargets | None
    ) -> None:
        super().__init__()
        self.model, self.label_smoothing, self.alignment_targets = model, label_smoothing, alignment_targets

    def forward(
        self, source: TokenBatch, target: TokenBatch, regularization: RegularizationSettings
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the summed loss, and its detached terms by name. With R-Drop, each pair must occur twice in a row."""
        attention_targets, copy_count = None, _count_copies(regularization)
        if self.alignment_targets:
            shape = target.layout.batch_size, target.layout.max_length, source.layout.max_length
            attention_targets = target.layout.copy_to_device(
                self.alignment_targets.build_targets(source.sequences, target.sequences, shape)
            )
        loss = self.model.compute_loss(
            source,
            target,
            self.label_smoothing,
            regularization.negative_sample_count,
            regularization.r_drop_weight,
            attention_targets,
        )
        terms = {"loss": -loss.log_probs.sum(), **loss.auxiliary_losses}
        return loss.total / copy_count, {name: term.detach().float() / copy_count for name, term in terms.items()}


class GradientAccumulator:
    """Adds the gradients of batches to `optimizer`, in micro-batches that fit the device's memory.

    use_static_batches: pad each micro-batch to a fixed shape. A single process on CUDA then runs it as a CUDA graph
    """

    def __init__(
        self,
        loss_module: LossModule,
        optimizer: FlatMixedPrecisionOptimizer,
        distributed: DistributedContext,
        use_static_batches: bool,
    ) -> None:
        self.loss_module, self.optimizer, self.distributed = loss_module, optimizer, distributed
        self.device, self.use_static_batches = loss_module.model.device, use_static_batches
        self.split_count = 1
        """Micro-batches in each batch. It doubles at each out-of-memory error."""
        self._shapes = {copy_count: BatchShapeTable() for copy_count in (1, 2)}
        self._run_graphed_pass = GraphedFunction(self._run_static_pass, self.device)
        self._regularization: RegularizationSettings | None = None
        self._is_reducing = False

    def reserve_shapes(self, batches: Iterable[np.ndarray]) -> None:
        """Fit the static shapes to these corpus entries in advance, since each later enlargement needs a new graph."""
        for entries in batches:
            for copy_count, shapes in self._shapes.items():
                shapes.fit_batch(entries["source"].repeat(copy_count), entries["target"].repeat(copy_count))

    def accumulate_gradients(
        self, batches: Sequence[ParallelBatch], loss_divisor: float, regularization: RegularizationSettings
    ) -> dict[str, Tensor]:
        """Give the optimizer the gradient of the summed loss / `loss_divisor`, averaged over all processes.

        Returns this process's summed loss terms by name, on the device.
        """
        if regularization != self._regularization:
            self._regularization = regularization
            self.loss_module.model.set_dropout(regularization.dropout)
            self._release_graphs()
        if self._parallel_loss:
            self._parallel_loss.broadcast_buffers()
        while True:
            try:
                return self._run_micro_batches(self._split_batches(batches), loss_divisor, regularization)
            except torch.OutOfMemoryError:
                self._check_can_retry(batches)
            self._halve_micro_batches()  # outside the handler, whose traceback keeps the activations allocated

    def _split_batches(self, batches: Sequence[ParallelBatch]) -> list[ParallelBatch]:
        return [
            ParallelBatch(sources[start :: self.split_count], targets[start :: self.split_count])
            for sources, targets in batches
            for start in range(min(self.split_count, len(targets)))
        ]

    def _run_micro_batches(
        self, micro_batches: list[ParallelBatch], loss_divisor: float, regularization: RegularizationSettings
    ) -> dict[str, Tensor]:
        loss_sums: dict[str, Tensor] = {}
        special_ids, copy_count = self.loss_module.model.special_ids, _count_copies(regularization)
        for index, batch in enumerate(micro_batches):
            sides = [[sentence for sentence in side for _ in range(copy_count)] for side in batch]
            should_reduce = self._parallel_loss is not None and index == len(micro_batches) - 1
            if self.use_static_batches:
                shapes = self._shapes[copy_count].fit_batch(*([*map(len, side)] for side in sides))
                source, target = (
                    StaticBatch.pack(side, special_ids, shape, self.device)
                    for side, shape in zip(sides, shapes, strict=True)
                )
                run_pass = self._run_static_pass if self._parallel_loss else self._run_graphed_pass
                divisor = torch.full((), loss_divisor, device=self.device)
                terms = run_pass(source, target, divisor, regularization, should_reduce)
            else:
                packed_source, packed_target = (
                    TokenBatch.pack(side, special_ids, self.device, pad_to_multiple=True) for side in sides
                )
                terms = self._run_pass(packed_source, packed_target, loss_divisor, regularization, should_reduce)
            loss_sums = {name: term + loss_sums.get(name, 0) for name, term in terms.items()}
        return loss_sums

    def _run_static_pass(
        self,
        source: StaticBatch,
        target: StaticBatch,
        loss_divisor: Tensor,
        regularization: RegularizationSettings,
        should_reduce: bool,
    ) -> dict[str, Tensor]:
        return self._run_pass(
            source.to_token_batch(), target.to_token_batch(), loss_divisor, regularization, should_reduce
        )

    def _run_pass(
        self,
        source: TokenBatch,
        target: TokenBatch,
        loss_divisor: float | Tensor,
        regularization: RegularizationSettings,
        should_reduce: bool,
    ) -> dict[str, Tensor]:
        """Run one micro-batch. With `should_reduce`, its backward pass all-reduces the gradients of the whole step."""
        parallel_loss = self._parallel_loss
        with parallel_loss.no_sync() if parallel_loss and not should_reduce else nullcontext():
            loss, terms = (parallel_loss or self.loss_module)(source, target, regularization)
            self._is_reducing = should_reduce
            if self._is_reducing:
                self.optimizer.move_gradients_to_model()
            self.optimizer.scale_loss(loss / loss_divisor).backward()
        self.optimizer.accumulate_gradients()
        self._is_reducing = False
        return terms

    def _check_can_retry(self, batches: Sequence[ParallelBatch]) -> None:
        if self._is_reducing:
            raise UserError(
                f"{self.device} ran out of memory during the gradient all-reduce, which cannot be retried. "
                "Halve training.batch_tokens and double training.accumulation."
            ) from None
        if self.split_count >= max(len(batch.targets) for batch in batches):
            raise UserError(
                f"{self.device} ran out of memory on a single sentence pair. Lower data.max_length or the model's size."
            ) from None

    def _halve_micro_batches(self) -> None:
        self.split_count *= 2
        self._shapes = {copy_count: BatchShapeTable() for copy_count in self._shapes}
        self.optimizer.zero_gradients()
        self._release_graphs()
        logger.warning(f"{self.device} ran out of memory. Each batch now runs as {self.split_count} micro-batches.")

    def _release_graphs(self) -> None:
        self._run_graphed_pass.clear_graphs()
        torch.cuda.empty_cache()

    @cached_property
    def _parallel_loss(self) -> DataParallelLoss | None:
        """Built at the first step, when all processes are known to be ready."""
        return (
            DataParallelLoss(self.loss_module, self.distributed.get_group(self.device))
            if self.distributed.world_size > 1
            else None
        )


def _count_copies(regularization: RegularizationSettings) -> int:
    return 2 if regularization.r_drop_weight else 1
