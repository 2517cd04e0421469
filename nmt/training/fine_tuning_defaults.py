"""The `training` settings that replace the usual defaults when `training.init_from` is set."""

from collections.abc import Collection, Mapping
from typing import Any

from nmt.config.merging import ConfigTree
from nmt.training.config import TRAINING_LIMIT_KEYS

# Domain adaptation: the base model already translates the language pair, and must not forget its original domain.
ADAPTATION_DEFAULTS = {"max_drift": 10.0, "average": 0.0, "r_drop": 0.0}
TRAINED_MODEL_ADAPTATION_DEFAULTS = {"epochs": 3, "validations": 2, "self_replay": 1.0}
IMPORTED_MODEL_ADAPTATION_DEFAULTS = {"epochs": 2, "validations": 1, "dropout": False}
# An imported model was trained on far more data, and the default learning rate would cause catastrophic forgetting.
IMPORTED_MODEL_DEFAULTS = {"optimizer": "adam", "learning_rate": 1e-4}
# T5's weights are about ten times as large as those of other families, and it was trained without label smoothing.
T5_DEFAULTS = {"learning_rate": 1e-3, "label_smoothing": 0.0, "weight_decay": 0.0}
FINE_TUNING_KEYS = frozenset(
    {"freeze", *TRAINING_LIMIT_KEYS}.union(
        ADAPTATION_DEFAULTS,
        TRAINED_MODEL_ADAPTATION_DEFAULTS,
        IMPORTED_MODEL_ADAPTATION_DEFAULTS,
        IMPORTED_MODEL_DEFAULTS,
        T5_DEFAULTS,
    )
)
"""The keys whose default depends on the base model and on the release. A resumed run keeps their stored values."""


def get_fine_tuning_defaults(
    model: Mapping[str, Any], is_imported: bool, is_adaptation: bool, user_keys: Collection[str]
) -> ConfigTree:
    """Return the default `training` section for a base model with the `model` section.

    is_adaptation: whether the run keeps the base model's languages and encoder, and translates sentences
    user_keys:     the dotted keys that the user has set
    """
    defaults: ConfigTree = {}
    if is_imported:
        defaults |= IMPORTED_MODEL_DEFAULTS | (T5_DEFAULTS if model["encoder"].get("positions") == "relative" else {})
    if not is_adaptation:
        return defaults
    defaults |= ADAPTATION_DEFAULTS
    defaults |= IMPORTED_MODEL_ADAPTATION_DEFAULTS if is_imported else TRAINED_MODEL_ADAPTATION_DEFAULTS
    if is_imported:
        stacks = [stack for stack in ("encoder", "decoder") if model[stack].get("positions") == "learned"]
        defaults["freeze"] = ["embeddings", *(f"{stack}.positions" for stack in stacks)]
    if any(key.endswith(("dropout", ".r_drop")) for key in user_keys):
        defaults.pop("dropout", None)
    if any(key.split(".")[:2] == ["data", "replay"] for key in user_keys):  # the original corpus is the better replay
        defaults.pop("self_replay", None)
    return defaults
