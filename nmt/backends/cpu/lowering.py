"""Lowering: a copy of a model whose leaf modules call CPU kernels. It shares the weights of the original."""

import copy
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nmt.attention import Attention, RelativePositionBias
from nmt.attention.scores import AdditiveScore, DotScore, GeneralScore, ScaledDotScore
from nmt.attention.windows import LocalMonotonicWindow, LocalPredictiveWindow, Window
from nmt.backends.cpu.kernels import elementwise, gemm, indexed_attention, rms_norm
from nmt.backends.cpu.kv_cache import KeyValueCache, StepLayout
from nmt.backends.cpu.tracing import call_kernel
from nmt.backends.snapshot import CONTAINER_TYPES, collect_objects, is_restored_method
from nmt.config.registry import is_built_in
from nmt.models import Seq2Seq
from nmt.models.image import ImageEncoder
from nmt.models.lstmn import LSTMN
from nmt.models.memory_network import MemoryNetwork
from nmt.models.nested import NestedEncoder
from nmt.models.pooling import SelfAttentivePooling
from nmt.models.positions import PositionalEncoding
from nmt.ops import BatchLayout, Dropout, LayerNorm, Linear, RMSNorm
from nmt.ops.cells import GRU, LSTM, CellState
from nmt.ops.kernels import LANES, cells, norm, rotary

_EMPTY_ARRAY = np.empty((0, 0), np.float32)


class _LoweredModule(nn.Module):
    """Base of the classes that `lower_model` assigns to the `__class__` of a module."""

    @staticmethod
    def supports_module(module: Any) -> bool:
        return True

    def prepare_kernels(self, int8: bool) -> None:
        pass


def _are_lane_multiples(*dims: int) -> bool:
    return not any(dim % LANES for dim in dims)


def convert_to_array(parameter: Tensor) -> np.ndarray:
    return parameter.detach().contiguous().numpy()


class _Linear(_LoweredModule, Linear):
    @staticmethod
    def supports_module(module: Linear) -> bool:
        return _are_lane_multiples(*module.weight.shape)

    def prepare_kernels(self, int8: bool) -> None:
        bias = None if self.bias is None else convert_to_array(self.bias)
        self.panels = gemm.GemmWeights.from_arrays(convert_to_array(self.weight), bias, int8).pack_panels()

    def forward(self, x: Tensor) -> Tensor:
        if x.size(-1) != self.weight.size(1) or x.dtype != torch.float32:  # the kernel checks no bounds; torch raises
            return super().forward(x)
        if x.dim() != 2:
            return self(x.reshape(-1, x.size(-1))).view(*x.shape[:-1], -1)
        return call_kernel(gemm.compute_linear, x, *self.panels, len(self.weight))


class _LayerNorm(_LoweredModule, LayerNorm):
    @staticmethod
    def supports_module(module: LayerNorm) -> bool:
        is_affine = module.weight is not None and module.bias is not None
        return is_affine and module.weight.dim() == 1 and _are_lane_multiples(len(module.weight))

    def prepare_kernels(self, int8: bool) -> None:
        self.kernel_arguments = convert_to_array(self.weight)[None], convert_to_array(self.bias)[None]

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1:] != self.weight.shape or x.dtype != torch.float32:
            return super().forward(x)
        return call_kernel(norm.apply_layer_norm, x, *self.kernel_arguments, self.eps)


class _RMSNorm(_LoweredModule, RMSNorm):
    @staticmethod
    def supports_module(module: RMSNorm) -> bool:
        has_parameters = module.weight is not None and module.eps is not None
        return has_parameters and module.weight.dim() == 1 and _are_lane_multiples(len(module.weight))

    def prepare_kernels(self, int8: bool) -> None:
        self.kernel_weight = convert_to_array(self.weight)[None]

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1:] != self.weight.shape or x.dtype != torch.float32:
            return super().forward(x)
        return call_kernel(rms_norm.apply_rms_norm, x, self.kernel_weight, self.eps)


class _Cell(_LoweredModule):
    @staticmethod
    def supports_module(module: GRU | LSTM) -> bool:
        return _are_lane_multiples(module.dim)


class _GRU(_Cell, GRU):
    def forward(self, projected: Tensor, state: CellState) -> CellState:
        return call_kernel(cells.compute_gru_state, projected, self.recur(state[0]), state[0])


class _LSTM(_Cell, LSTM):
    def forward(self, projected: Tensor, state: CellState) -> CellState:
        return call_kernel(cells.compute_lstm_state, projected, self.recur(state[0]), state[1])


class _PositionTableCache:
    """Looks up positions in the (positions, dim) results of `compute_tables`, cached by power-of-two length."""

    def __init__(self, compute_tables: Callable[[BatchLayout], Sequence[Tensor]]) -> None:
        self._get_tables = cache(
            lambda length: [
                convert_to_array(table) for table in compute_tables(BatchLayout([length], torch.device("cpu")))
            ]
        )

    def __call__(self, positions: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(
            table.take(positions, 0) for table in self._get_tables(1 << max(int(positions.max()).bit_length(), 8))
        )


@cache
def _get_rotary_cache(frequency_count: int) -> _PositionTableCache:
    return _PositionTableCache(lambda layout: layout.get_rotary_tables(frequency_count, torch.float32))


class _PositionalEncoding(_LoweredModule, PositionalEncoding):
    def prepare_kernels(self, int8: bool) -> None:
        self.position_table = _PositionTableCache(
            lambda layout: [PositionalEncoding.forward(self, torch.zeros(1, self.dim), layout)]
        )

    def forward(self, embedded: Tensor, layout: BatchLayout) -> Tensor:
        return embedded + call_kernel(self.position_table, layout.positions)[0]


class _RelativePositionBias(_LoweredModule, RelativePositionBias):
    def prepare_kernels(self, int8: bool) -> None:
        max_offset = self.max_distance + LANES
        self.offset_bias = self.table[self.compute_buckets(torch.arange(-max_offset, max_offset + 1))].T.contiguous()

    def forward(self, layout: BatchLayout) -> Tensor:
        """Return the `offset_bias` of `compute_indexed_attention`, which is the same for every `layout`."""
        return self.offset_bias


class IndexedKeyValues(NamedTuple):
    keys: Tensor  # (rows, kv_heads * dim)
    values: Tensor
    table: Tensor  # each row lists indices into `keys`, padded with -1
    table_rows: Tensor | None  # (queries,) the row of `table` for each query; None selects its sentence's row


class _Attention(_LoweredModule, Attention):
    @staticmethod
    def supports_module(module: Attention) -> bool:
        score, window = module.score, module.window
        if (
            type(score) not in (DotScore, ScaledDotScore, GeneralScore, AdditiveScore)
            or type(module.dropout) is not Dropout
        ):
            return False
        if type(window) not in (Window, LocalMonotonicWindow, LocalPredictiveWindow):
            return False
        # The kernel takes scalars, and reads a half_width of 0 as a global window without a Gaussian.
        is_local = type(window.half_width) is int and window.half_width > 0
        is_supported = is_local or (window.half_width is None and type(window) is not LocalPredictiveWindow)
        is_supported &= all(type(x) in (int, float) for x in (getattr(score, "scale", 1), getattr(window, "sigma", 1)))
        value_dim = module.head_dim if isinstance(module.value, Linear) else module.context_dim // module.heads
        return is_supported and _are_lane_multiples(value_dim // (1 + module.rotary))

    def prepare_kernels(self, int8: bool) -> None:
        v = convert_to_array(self.score.v)[None] if isinstance(self.score, AdditiveScore) else None
        gaussian_coefficient = 1 / (2 * self.window.sigma**2) if isinstance(self.window, LocalPredictiveWindow) else 0.0
        self.kernel_arguments = (
            v,
            (self.heads, getattr(self.score, "scale", 1.0)),
            (self.window.half_width or 0, gaussian_coefficient),
        )

    def _apply_rotary(self, rows: Tensor, layout: BatchLayout, heads: int) -> Tensor:
        if not self.rotary:
            return rows
        frequency_count = rows.size(1) // heads // 2
        tables = layout.get_or_compute(
            ("rotary_rows", frequency_count), lambda: call_kernel(_get_rotary_cache(frequency_count), layout.positions)
        )
        return call_kernel(rotary.apply_rotary_tables, rows, *tables)

    def _build_key_values(
        self, keys: Tensor, values: Tensor, layout: BatchLayout, causal: bool, all_queries_at_once: bool
    ) -> Any:
        if not causal:
            return IndexedKeyValues(keys, values, layout.gather_index_tensor, None)
        assert isinstance(layout, StepLayout)
        keys = _append_to_cache(layout, (self.name, "keys"), keys)
        values = _append_to_cache(layout, (self.name, "values"), values)
        return IndexedKeyValues(keys, values, layout.ancestor_indices, layout.table_row_indices)

    def _attend_fused(
        self, queries: Tensor, layout: BatchLayout, key_values: Any, position_bias: Tensor | None = None
    ) -> Tensor:
        keys, values, table, table_rows = key_values
        table_rows = layout.sentence_indices if table_rows is None else table_rows
        queries = self._apply_rotary(self.query(queries), layout, self.heads)
        centers: Tensor | np.ndarray = _EMPTY_ARRAY
        if self.window.half_width:
            head_queries = queries.view(len(queries), self.heads, 1, -1)
            centers = self.window.centre(
                head_queries, *call_kernel(_get_position_bounds, layout.positions, table, table_rows, self.heads)
            ).flatten(1)
        if isinstance(self.score, AdditiveScore):
            queries = self.score.w(queries.unflatten(1, (self.heads, -1))).flatten(1)
        return self.output(
            call_kernel(
                indexed_attention.compute_indexed_attention,
                queries,
                keys,
                values,
                table,
                table_rows,
                layout.positions,
                _EMPTY_ARRAY if position_bias is None else position_bias,
                centers,
                *self.kernel_arguments,
            )
        )


def _append_to_cache(layout: StepLayout, name: Hashable, rows: Tensor) -> Tensor:
    """Append `rows` to the buffer `name` of `layout.kv_cache`, and return all rows of that buffer."""
    buffer = call_kernel(KeyValueCache.get_buffer, layout.kv_cache, name, rows.size(1), layout.table_row_indices)
    return call_kernel(elementwise.append_rows, buffer, rows)


def _get_position_bounds(
    positions: np.ndarray, table: np.ndarray, table_rows: np.ndarray, heads: int
) -> tuple[np.ndarray, ...]:
    """Return the position of each query and of its last key, both of shape (rows, heads, 1, 1)."""
    bounds = positions, (table >= 0).sum(axis=1)[table_rows] - 1
    return tuple(bound.astype(np.float32).repeat(heads).reshape(-1, heads, 1, 1) for bound in bounds)


_LOWERED_MODULES: dict[type, type[_LoweredModule]] = {
    Linear: _Linear,
    LayerNorm: _LayerNorm,
    RMSNorm: _RMSNorm,
    GRU: _GRU,
    LSTM: _LSTM,
    PositionalEncoding: _PositionalEncoding,
    RelativePositionBias: _RelativePositionBias,
    Attention: _Attention,
}
_ATTENTION_MODULES = _RelativePositionBias, _Attention  # the first returns its bias in the form that the second takes


_UNSUPPORTED_MODULES = LSTMN, SelfAttentivePooling, NestedEncoder, MemoryNetwork, ImageEncoder
_TRACEABLE_TORCH_MODULES = (
    *(nn.Identity, nn.ModuleList, nn.ParameterList, nn.Sequential, nn.Embedding),
    *(nn.ReLU, nn.SiLU, nn.GELU, nn.Tanh, nn.Sigmoid),
)


def supports_cpu_kernels(model: Seq2Seq) -> bool:
    """Return whether `model` is on the CPU, in fp32, and has a `dim` that is a multiple of `LANES`."""
    return (
        model.device.type == "cpu"
        and model.output_bias.dtype == torch.float32
        and _are_lane_multiples(model.config.dim)
    )


def is_fully_lowerable(model: Seq2Seq) -> bool:
    """Return whether kernels cover every module of `model`, which makes it traceable and batch-independent."""
    return supports_cpu_kernels(model) and all(map(_is_supported_module, model.modules()))


def _is_supported_module(module: nn.Module) -> bool:
    module_class = type(module)
    if module_class in _LOWERED_MODULES:
        return _LOWERED_MODULES[module_class].supports_module(module)
    is_supported_built_in = is_built_in(module_class) and module_class not in _UNSUPPORTED_MODULES
    return is_supported_built_in or module_class in _TRACEABLE_TORCH_MODULES


def lower_model(model: Seq2Seq, int8: bool, include_attention: bool) -> Seq2Seq:
    """Return a copy of `model` with kernels in all supported modules; in `Attention` only if `include_attention`."""
    shared_objects = {id(value): value for value in collect_objects([model]) if not isinstance(value, CONTAINER_TYPES)}
    lowered = copy.deepcopy(model, shared_objects)
    modules: list[Any] = list(lowered.modules())
    for module in modules:
        if (
            (lowered_class := _LOWERED_MODULES.get(type(module)))
            and lowered_class.supports_module(module)
            and (include_attention or lowered_class not in _ATTENTION_MODULES)
        ):
            for name in [name for name, value in vars(module).items() if is_restored_method(module, name, value)]:
                delattr(module, name)  # it would shadow the lowered class's method
            module.__class__ = lowered_class
            module.prepare_kernels(int8)
    return lowered
