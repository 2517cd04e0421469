"""The private and experimental names of libraries that nmt uses, which any release may move or remove."""

import ast
import pkgutil
import re
from pathlib import Path

import pytest
import torch
from numba.core.cpu import CPUTargetOptions

PACKAGE_DIRECTORY = Path(__file__).parents[1] / "nmt"
PUBLIC_UNDERSCORE_NAMES = {
    "_asdict",
    "_field_defaults",
    "_fields",
    "_make",
    "_replace",
    "_getframe",
}  # standard library

LIBRARY_NAMES = [
    "lxml.etree:_Element",
    "numba.core.cgutils:alloca_once_value",
    "numba.core.cgutils:for_range",
    "numba.core.cgutils:get_item_pointer",
    "numba.core.cgutils:get_or_insert_function",
    "numba.core.cgutils:int32_t",
    "numba.core.cgutils:true_bit",
    "numba.core.cgutils:voidptr_t",
    "numba.core.codegen:get_host_cpu_features",
    "numba.core.dispatcher:Dispatcher.enable_caching",
    "sacrebleu.metrics:BLEU._compute_score_from_stats",
    "sacrebleu.metrics:BLEU._extract_corpus_statistics",
    "sacrebleu.metrics:CHRF._compute_score_from_stats",
    "sacrebleu.metrics:CHRF._extract_corpus_statistics",
    "torch.cpu:_is_avx512_bf16_supported",
    "torch.fx.experimental._config:use_duck_shape",
    "torch.nn.attention.varlen:varlen_attn",
    "torch.nn.modules.module:_global_forward_hooks",
    "torch.nn.modules.module:_global_forward_pre_hooks",
    "torch.optim.adamw:adamw",
    "torch:ops.aten.elu_backward",
]
MKLDNN_OPERATORS = ["_is_mkldnn_bf16_supported", "_linear_pointwise", "_reorder_linear_weight"]
MODULE_DICTIONARIES = ["_buffers", "_forward_hooks", "_forward_pre_hooks", "_modules", "_parameters"]
NUMBA_JIT_OPTIONS = ["_nrt", "forceinline", "no_cfunc_wrapper", "no_cpython_wrapper"]


def format_missing_message(name):
    """Return an assertion message that lists the source files that use `name`."""
    identifier = re.split("[.:]", name)[-1]
    paths = [path for path in PACKAGE_DIRECTORY.rglob("*.py") if identifier in path.read_text("utf-8")]
    return f"{name} no longer exists. Update {', '.join(str(path.relative_to(PACKAGE_DIRECTORY)) for path in paths)}."


def find_external_private_names(trees):
    """Return the underscore-prefixed attributes, imports and keywords that `trees` use but do not define."""
    used_names, defined_names = set(), set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.Attribute(attr=name, value=ast.Name(id="self" | "cls"), ctx=ast.Store()):
                defined_names.add(name)
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                defined_names.add(name)
            case ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
                used_names.add(name)
            case ast.alias(name=path) | ast.ImportFrom(module=str(path)):
                used_names.update(path.split("."))
    return {name for name in used_names - defined_names - PUBLIC_UNDERSCORE_NAMES if re.match("_[a-zA-Z]", name)}


@pytest.mark.parametrize("name", LIBRARY_NAMES)
def test_library_name_exists(name):
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        pytest.fail(format_missing_message(name))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch is built without oneDNN")
@pytest.mark.parametrize("name", MKLDNN_OPERATORS)
def test_mkldnn_operator_exists(name):
    assert hasattr(torch.ops.mkldnn, name), format_missing_message(f"torch.ops.mkldnn.{name}")


@pytest.mark.parametrize("name", MODULE_DICTIONARIES)
def test_module_dictionary_exists(name):
    assert isinstance(vars(torch.nn.Module()).get(name), dict), format_missing_message(f"torch.nn.Module.{name}")


@pytest.mark.parametrize("name", NUMBA_JIT_OPTIONS)
def test_numba_jit_option_exists(name):
    assert hasattr(CPUTargetOptions, name), format_missing_message(f"numba.njit:{name}")


@pytest.mark.parametrize("hook_type", ["forward_hook", "forward_pre_hook"])
def test_hook_dictionaries_contain_registered_hooks(hook_type):
    layer, torch_module = torch.nn.Identity(), torch.nn.modules.module
    with getattr(layer, f"register_{hook_type}")(print):
        assert print in getattr(layer, f"_{hook_type}s").values()
    with getattr(torch_module, f"register_module_{hook_type}")(print):
        assert print in getattr(torch_module, f"_global_{hook_type}s").values()


def test_every_private_name_in_the_package_is_listed():
    names = [*LIBRARY_NAMES, *MKLDNN_OPERATORS, *MODULE_DICTIONARIES, *NUMBA_JIT_OPTIONS]
    listed_identifiers = {identifier for name in names for identifier in re.split("[.:]", name)}
    trees = [ast.parse(path.read_bytes()) for path in PACKAGE_DIRECTORY.rglob("*.py")]
    private_names = find_external_private_names(trees)
    assert "_linear_pointwise" in private_names
    unlisted_names = sorted(private_names - listed_identifiers)
    assert not unlisted_names, f"Add the private library names {unlisted_names} to the lists in this file."
