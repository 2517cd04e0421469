"""The tracer reproduces the operations that it supports, and rejects all others."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from nmt.backends import CpuEngine
from nmt.backends.cpu.lowering import is_fully_lowerable
from nmt.backends.cpu.tracing import UnsupportedOperationError, trace_function
from tests.backends.factories import (
    LOWERABLE_PRESETS,
    SETTINGS,
    SOURCES,
    build_lowerable_model,
    compute_log_prob_errors,
    run_search,
)
from tests.model_factories import MODEL_VARIANTS, SUPPRESSED_IDS

VECTOR, MATRIX = torch.linspace(-1, 1, 16), torch.eye(16)
SUPPORTED_OPERATIONS = {
    "gelu": functional.gelu,
    "explicit gelu": nn.GELU(approximate="none"),
    "approximate gelu": lambda x: functional.gelu(x * 4, approximate="tanh"),
    "gate": lambda x: x.relu() * (x + x),
    "relu": nn.ReLU(),
    "silu": nn.SiLU(),
    "glu": functional.glu,
    "arithmetic": lambda x: torch.maximum(x * 2 + x, x.tanh()).sigmoid(),
    "columns": lambda x: torch.cat([*x.chunk(2, dim=1), x[:, 3:5]], dim=1),
    "matrix-vector multiplication": lambda x: x.view(len(x), 1, x.shape[1]) @ VECTOR,
}
UNSUPPORTED_OPERATIONS = {
    "scaled sum": lambda x: torch.add(x, x, alpha=2),
    "keyword operand": lambda x: torch.sub(VECTOR, other=x),
    "clone": lambda x: x.clone(),
    "stack": lambda x: torch.stack([x, x], dim=1),
    "matrix multiplication": lambda x: x @ MATRIX,
    "glu over rows": lambda x: functional.glu(x, dim=0),
    "uneven chunks": lambda x: x.chunk(3, dim=1)[0],
    "row index": lambda x: x[:1],
    "partial vector": lambda x: x[:, :5].relu(),
    "new leading axis": lambda x: x.unsqueeze(0),
    "conversion": lambda x: x.to(torch.float64),
    "assignment": lambda x: x.__setitem__((slice(None), 0), 0) or x,
    "value in Python": lambda x: x * x.tolist()[0][0],
    "data attribute": lambda x: x.data,
}


def create_rows(row_count):
    return torch.randn(row_count, 16, generator=torch.Generator().manual_seed(row_count))


@pytest.mark.parametrize("name", SUPPORTED_OPERATIONS)
def test_a_supported_operation_is_reproduced_for_any_row_count(name):
    graph = trace_function(lambda x: [SUPPORTED_OPERATIONS[name](x)], [create_rows(2)])
    np.testing.assert_allclose(graph(create_rows(5).numpy())[0], SUPPORTED_OPERATIONS[name](create_rows(5)), atol=1e-5)


@pytest.mark.parametrize("name", UNSUPPORTED_OPERATIONS)
def test_any_other_operation_or_argument_is_rejected(name):
    with pytest.raises(UnsupportedOperationError):
        trace_function(lambda x: [UNSUPPORTED_OPERATIONS[name](x)], [create_rows(2)])


@pytest.mark.parametrize("name", MODEL_VARIANTS)
@torch.inference_mode()
def test_every_fully_lowerable_model_is_traced(name):
    model = build_lowerable_model(name)
    assert bool(CpuEngine(model, SUPPRESSED_IDS).traced_model) == is_fully_lowerable(model)
    assert is_fully_lowerable(model) or name not in LOWERABLE_PRESETS


def test_a_model_with_an_unsupported_operation_is_not_traced():
    model = build_lowerable_model("transformer")
    model.decoder.layers[0].feed_forward.activation = functional.softplus
    with torch.inference_mode():
        assert CpuEngine(model, SUPPRESSED_IDS).traced_model is None
    assert max(compute_log_prob_errors(model, run_search(model, SOURCES, **SETTINGS))) < 1e-3
