"""Detection of user code that a lowered model would bypass: hooks and patched methods."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from nmt.backends.snapshot import ModelSnapshot, get_attributes, is_dense_tensor
from nmt.config.registry import is_built_in
from nmt.ops import Dropout

ClassAttributes = list[tuple[type, str, Any]]


def has_global_hooks() -> bool:
    return bool(torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks)


def find_eager_reason(snapshot: ModelSnapshot) -> str | None:
    """Return why the models of `snapshot` must run eagerly, or None if they can be lowered."""
    modules = snapshot.modules
    if has_global_hooks() or any(module._forward_hooks or module._forward_pre_hooks for module in modules):
        return "a forward hook is registered"
    for module in modules:
        module_class = type(module)
        if isinstance(module, Dropout) and module.is_active:
            return "the model is in training mode"
        if module_class.__module__.startswith("torch.") and not _is_torch_layer(module_class):
            return f"the model contains a {module_class.__name__}"  # parametrized, quantized, scripted or compiled
        for name, value in get_attributes(module).items():
            is_function = callable(value) and not isinstance(value, nn.Module)
            if is_function and (is_built_in(module_class) or hasattr(module_class, name)):
                return f"{module_class.__name__}.{name} is patched"
    if any(isinstance(value, Tensor) and not is_dense_tensor(value) for value in snapshot.objects):
        return "the model contains a sparse, quantized or subclassed tensor"
    return find_patched_method(get_class_attributes(get_library_classes(modules)))


def get_library_classes(modules: Iterable[nn.Module]) -> list[type]:
    """Return the classes of `modules` and their base classes that are defined in nmt or torch."""
    bases = dict.fromkeys(base for module_class in dict.fromkeys(map(type, modules)) for base in module_class.__mro__)
    return [base for base in bases if is_built_in(base) or _is_torch_layer(base)]


def get_class_attributes(classes: Iterable[type]) -> ClassAttributes:
    """Return `(class, name, value)` for the attributes of `classes`; for a torch class, `forward` and `__call__`.

    Other dunder attributes are omitted, because Python adds them at run time.
    """
    attributes = []
    for module_class in classes:
        namespace = vars(module_class)
        names = [name for name in namespace if name[:2] != "__"] if is_built_in(module_class) else ["forward"]
        attributes += [(module_class, name, namespace[name]) for name in (*names, "__call__") if name in namespace]
    return attributes


def find_patched_method(attributes: ClassAttributes) -> str | None:
    """Return the eager reason for the first method in `attributes` that was defined outside its class's module.

    The test uses `__globals__`, which `functools.wraps` does not copy.
    """
    for owner, name, value in attributes:
        function = value.__func__ if isinstance(value, staticmethod | classmethod) else value
        is_method = callable(function) and not isinstance(function, type)
        if is_method and getattr(function, "__globals__", {}).get("__name__") != owner.__module__:
            return f"{owner.__name__}.{name} is patched"
    return None


def _is_torch_layer(module_class: type) -> bool:
    return module_class.__module__.startswith("torch.nn.modules.")
