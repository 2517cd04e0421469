"""Detection of changes to models between two searches."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

from nmt.backends.patch_detection import (
    find_eager_reason,
    find_patched_method,
    get_class_attributes,
    get_library_classes,
    has_global_hooks,
)
from nmt.backends.snapshot import ModelSnapshot, create_snapshot
from nmt.models import Seq2Seq


class ModelStatus(NamedTuple):
    version: int = 0
    """Incremented at each change to the models. A lowered copy is valid for one version."""
    is_modified: bool = False
    """Whether the models differ in value from their state when the monitor was created."""
    eager_reason: str | None = None
    """The reason why the models require the eager backend, or None."""


class ModelMonitor:
    """Tracks changes to `models`. Thread-safe. With `is_private`, they count as shared only after `share_models`.

    `get_status` hashes all weights of shared models. Private models are reachable only through their classes or a
    global hook, so it checks only those, in time independent of the parameter count.
    """

    def __init__(self, models: Sequence[Seq2Seq], is_private: bool = False) -> None:
        self.models = list(models)
        modules = [module for model in models for module in model.modules()]
        self._classes = get_library_classes(modules)
        self._initial_class_attributes = self._class_attributes = get_class_attributes(self._classes)
        self._status, self._lock = ModelStatus(), threading.Lock()
        self._snapshot: ModelSnapshot | None = None
        has_plugins = not set(map(type, modules)) <= set(self._classes)  # plugin code can keep a reference
        if not is_private or has_plugins or find_patched_method(self._class_attributes):
            self.share_models()

    def share_models(self) -> list[Seq2Seq]:
        """Return the models to a caller that may modify them, now or later."""
        with self._lock:
            if self._snapshot is None:
                self._snapshot = self._initial_snapshot = create_snapshot(self.models)
        return self.models

    def get_status(self) -> ModelStatus:
        """Compare the models with the previous snapshot, and return their current status."""
        class_attributes = get_class_attributes(self._classes)
        are_classes_modified = class_attributes != self._initial_class_attributes
        if self._snapshot is None and not are_classes_modified and not has_global_hooks():
            return self._status
        snapshot = create_snapshot(self.share_models())
        is_modified = are_classes_modified or snapshot.values != self._initial_snapshot.values
        eager_reason = find_eager_reason(snapshot)
        with self._lock:
            assert self._snapshot
            is_current = (snapshot.values, snapshot.addresses) == (self._snapshot.values, self._snapshot.addresses)
            is_current &= class_attributes == self._class_attributes
            self._snapshot, self._class_attributes = snapshot, class_attributes
            self._status = ModelStatus(self._status.version + (not is_current), is_modified, eager_reason)
            return self._status
