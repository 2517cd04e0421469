"""A mixed-precision optimizer with fp32 master weights. The model computes on a copy in the compute dtype.

All weights are in one flat buffer, so clipping, Adam, the EMA update and the copy are one call each.
"""

import math
from collections.abc import Mapping
from itertools import groupby
from typing import Literal, NamedTuple

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.optim.adamw import adamw

from nmt.config import Config, Fraction, ValueOrAuto
from nmt.ops.cuda_graphs import GraphedFunction
from nmt.training.muon import compute_muon_update, get_block_shape

DEFAULT_LEARNING_RATE = 0.004
ADAM_BETAS = 0.9, 0.98
ADAM_FACTOR_WITH_MUON = 3
EMA_INTERVAL = 4  # steps; the weights of consecutive steps differ too little to justify an EMA update each
INITIAL_LOSS_SCALE = 2.0**12
LOSS_SCALE_GROWTH = 2 ** (1 / 1000)  # at each finite step; a step that overflows halves the scale


class OptimizerConfig(Config):
    optimizer: Literal["muon", "adam"] = "muon"
    """`muon` uses Muon for the linear layers' matrices, and Adam for embeddings, biases and normalization."""
    learning_rate: ValueOrAuto[PositiveFloat] = DEFAULT_LEARNING_RATE
    """The peak learning rate; `adam` needs about a quarter. `auto`, as in fine-tuning, is lower on small corpora."""
    adam_factor: ValueOrAuto[PositiveFloat] = "auto"
    """The multiplier of `learning_rate` for the parameters that Adam updates. `auto` is 3 with Muon, otherwise 1."""
    weight_decay: NonNegativeFloat = 0.1
    """The decoupled weight decay of matrices and embeddings."""
    clip_norm: PositiveFloat | None = 1.0
    """The maximum norm of the gradient of the per-token loss."""
    average: Fraction = 0.1
    """The window of the weights' exponential moving average, as a fraction of the steps so far; 0 disables it."""


class _ParameterGroupKey(NamedTuple):
    """Parameters with equal keys are contiguous in the flat buffer, and are updated together."""

    is_frozen: bool  # first, so that the trainable parameters are a prefix of the buffer
    is_vector: bool
    block_shape: tuple[int, ...]  # the shape of Muon's blocks; empty for Adam


class FlatMixedPrecisionOptimizer:
    def __init__(
        self, model: nn.Module, config: OptimizerConfig, dtype: torch.dtype, use_cuda_graph: bool = False
    ) -> None:
        """Convert the parameters of `model` to `dtype`. With `use_cuda_graph`, a CUDA step is one graph launch."""
        self.config, self.model = config, model
        default_factor = ADAM_FACTOR_WITH_MUON if config.optimizer == "muon" else 1
        self._adam_factor = default_factor if config.adam_factor == "auto" else config.adam_factor
        linear_weights = {module.weight for module in model.modules() if isinstance(module, nn.Linear)}

        def get_group_key(parameter: Tensor) -> _ParameterGroupKey:
            uses_muon = config.optimizer == "muon" and parameter in linear_weights
            return _ParameterGroupKey(
                not parameter.requires_grad, parameter.dim() < 2, get_block_shape(parameter) if uses_muon else ()
            )

        # Sort sizes that are not multiples of 8 last, so that matrices start at aligned addresses.
        sorted_parameters = sorted(
            model.named_parameters(), key=lambda item: (get_group_key(item[1]), item[1].numel() % 8)
        )
        self.parameters = dict(sorted_parameters)
        self._spans: dict[_ParameterGroupKey, slice] = {}
        end = 0
        for key, group in groupby(self.parameters.values(), get_group_key):
            start, end = end, end + sum(map(torch.numel, group))
            if not key.is_frozen:
                self._spans[key] = slice(start, end)

        self.weights = torch.cat([parameter.detach().flatten() for parameter in self.parameters.values()])
        self.ema_weights = self.weights.clone() if config.average else self.weights
        self._trainable = {name: parameter for name, parameter in sorted_parameters if parameter.requires_grad}
        trainable_size = sum(map(torch.numel, self._trainable.values()))
        self._gradient, self._momentum, self._variance = (self.weights.new_zeros(trainable_size) for _ in range(3))
        self._loss_scale = self.weights.new_tensor(INITIAL_LOSS_SCALE) if dtype == torch.float16 else None
        self._graphed_update = GraphedFunction(self._update_weights, self.weights.device) if use_cuda_graph else None
        self.step_count = 0
        """The host's step count, which includes skipped steps."""
        self._applied_step_count = torch.zeros((), device=self.weights.device)
        self._compute_weights = self.weights.to(dtype)
        for name, view in self._split_by_parameter(self._compute_weights).items():
            self.parameters[name].data = view

    def scale_loss(self, loss: Tensor) -> Tensor:
        """Return `loss`, multiplied in fp16 by the dynamic loss scale so that small gradients do not underflow."""
        return loss if self._loss_scale is None else loss * self._loss_scale

    def accumulate_gradients(self) -> None:
        """Add the model's gradients to the fp32 sum, and free them."""
        if self.weights.is_cpu:
            for name, gradient_sum in self._split_by_parameter(self._gradient).items():
                if (gradient := self.parameters[name].grad) is not None:
                    gradient_sum.add_(gradient)
        else:  # a few kernels in place of one for each parameter
            gradients = [
                torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                for parameter in self._trainable.values()
            ]
            self._gradient.add_(torch.cat([gradient.flatten() for gradient in gradients]))
        self.model.zero_grad()

    def move_gradients_to_model(self) -> None:
        """Make the fp32 sum the parameters' `grad` again, so that the next backward pass all-reduces it too."""
        gradients = self._split_by_parameter(self._gradient.to(self._compute_weights.dtype, copy=True))
        for name, gradient in gradients.items():
            self.parameters[name].grad = gradient
        self._gradient.zero_()

    def zero_gradients(self) -> None:
        self._gradient.zero_()
        self.model.zero_grad()

    def step(self, learning_rate: float) -> Tensor:
        """Apply the accumulated gradients at `learning_rate`. Return whether they were finite, on the device."""
        if self._graphed_update:
            is_finite = self._graphed_update(torch.full((), learning_rate, device=self.weights.device)).clone()
        else:
            is_finite = self._update_weights(learning_rate)
        self.step_count += 1
        if self.config.average and (self.step_count == 1 or self.step_count % EMA_INTERVAL == 0):
            ema_coefficient = (EMA_INTERVAL / (self.config.average * self._applied_step_count)).clamp(max=1)
            self.ema_weights.lerp_(self.weights, ema_coefficient * is_finite)
        return is_finite

    def _update_weights(self, learning_rate: float | Tensor) -> Tensor:
        """Step at `learning_rate`. A non-finite gradient gives a zero update, since a branch would synchronize."""
        if self._loss_scale is not None:
            self._gradient.div_(self._loss_scale)
        norm = (self._gradient @ self._gradient).sqrt()
        is_finite = norm.isfinite()
        finite_mask = is_finite.to(norm.dtype)
        grad_scale = torch.where(is_finite, (norm / (self.config.clip_norm or math.inf)).clamp(min=1), math.inf)
        for group_key, span in self._spans.items():
            weight_decay = 0.0 if group_key.is_vector else self.config.weight_decay
            if group_key.block_shape:
                self._apply_muon(span, group_key.block_shape, learning_rate, weight_decay, grad_scale, finite_mask)
            else:  # divide the weight decay by the factor, so that the effective decay is unchanged
                self._apply_adam(
                    span, learning_rate * self._adam_factor, weight_decay / self._adam_factor, grad_scale, finite_mask
                )
        self._applied_step_count += finite_mask
        self._compute_weights.copy_(self.weights)
        self._gradient.zero_()
        if self._loss_scale is not None:
            self._loss_scale.mul_(torch.where(is_finite, LOSS_SCALE_GROWTH, 0.5))
        return is_finite

    def get_model_state(self, use_ema: bool) -> dict[str, Tensor]:
        """Return the model's fp32 state dict, with the EMA weights if `use_ema`."""
        return self.model.state_dict() | self._split_by_parameter(self.ema_weights if use_ema else self.weights)

    def state_dict(self) -> dict[str, Tensor]:
        """Return views of all state by parameter name, so that checkpoints do not depend on the buffer order."""
        state_groups = {
            "weights": self.get_model_state(use_ema=False),
            "averaged": self._split_by_parameter(self.ema_weights) if self.config.average else {},
            "momentum": self._split_by_parameter(self._momentum),
            "variance": self._split_by_parameter(self._variance),
        }
        named_tensors = {
            f"{prefix}/{name}": tensor for prefix, tensors in state_groups.items() for name, tensor in tensors.items()
        }
        loss_scale = {} if self._loss_scale is None else {"loss_scale": self._loss_scale}
        return named_tensors | {"updates": self._applied_step_count} | loss_scale

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        state = {"loss_scale": torch.tensor(INITIAL_LOSS_SCALE), **state}  # a run may move to a GPU without bf16
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])
        self._compute_weights.copy_(self.weights)

    def _apply_muon(
        self,
        span: slice,
        block_shape: tuple[int, ...],
        learning_rate: float | Tensor,
        weight_decay: float,
        grad_scale: Tensor,
        finite_mask: Tensor,
    ) -> None:
        weights, gradient, momentum = (
            buffer[span].view(-1, *block_shape) for buffer in (self.weights, self._gradient, self._momentum)
        )
        dtype = (
            torch.bfloat16 if self._compute_weights.dtype == torch.bfloat16 else weights.dtype
        )  # fp16 would underflow
        direction, scale = compute_muon_update(gradient.nan_to_num_().div_(grad_scale), momentum, finite_mask, dtype)
        weights.mul_(1 - learning_rate * weight_decay * finite_mask)
        if isinstance(learning_rate, Tensor):
            weights.addcmul_(direction, finite_mask * learning_rate, value=-scale)
        else:
            weights.addcmul_(direction, finite_mask, value=-learning_rate * scale)

    def _apply_adam(
        self, span: slice, learning_rate: float | Tensor, weight_decay: float, grad_scale: Tensor, finite_mask: Tensor
    ) -> None:
        adamw(
            [self.weights[span]],
            [self._gradient[span]],
            [self._momentum[span]],
            [self._variance[span]],
            [],
            [self._applied_step_count.clone()],
            fused=True,
            capturable=isinstance(learning_rate, Tensor),
            grad_scale=grad_scale,  # clips in the same pass
            found_inf=1 - finite_mask,
            amsgrad=False,
            beta1=ADAM_BETAS[0],
            beta2=ADAM_BETAS[1],
            lr=learning_rate,
            weight_decay=weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def _split_by_parameter(self, buffer: Tensor) -> dict[str, Tensor]:
        """Return a view of `buffer` for each parameter. The gradient and the moments omit the frozen parameters."""
        parameters = self.parameters if len(buffer) == len(self.weights) else self._trainable
        views = buffer.split([parameter.numel() for parameter in parameters.values()])
        return {
            name: view.view(parameter.shape) for (name, parameter), view in zip(parameters.items(), views, strict=True)
        }
