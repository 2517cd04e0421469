"""The base model of a fine-tuning run: loading it, checking it, and validating against it."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from nmt.config.generated import CHECKPOINT_FILE
from nmt.config.merging import flatten_config
from nmt.config.paths import is_same_setting
from nmt.data import InMemoryCorpus
from nmt.data.example_encoding import get_language_prefixes
from nmt.errors import UserError
from nmt.models import Seq2Seq
from nmt.pretrained import resolve_model
from nmt.storage.model_directory import CORRUPT_MODEL_HINT, WEIGHTS_FILE, SavedModel, is_imported_model, load_model
from nmt.storage.tensor_file import load_tensors, read_stored_header
from nmt.text import get_base_language
from nmt.text.languages import are_different_languages
from nmt.tokenization import Tokenizer
from nmt.training.config import RunConfig
from nmt.training.drift import DriftProbe
from nmt.training.memory import release_free_memory
from nmt.training.run_directory import read_metrics
from nmt.training.run_files import BASE_WEIGHTS_FILE
from nmt.training.state import TrainingState
from nmt.training.validation import Validator
from nmt.translation import Translator

logger = logging.getLogger(__name__)
INTERPOLATION_RESOLUTION = 1 / 32


def load_base_model(config: RunConfig) -> SavedModel:
    """Load the model of `training.init_from`. Raise `UserError` if `config` is incompatible with it."""
    base_name = str(config.training.init_from)
    try:
        base_model = load_model(resolve_model(base_name))
    except UserError as error:
        raise UserError(f"training.init_from: {error}") from None
    base_settings, run_settings = (model.model_dump(mode="json") for model in (base_model.metadata.model, config.model))
    if base_settings["encoder"]["type"] != run_settings["encoder"]["type"] == "hierarchical":
        base_settings["encoder"] = run_settings["encoder"] | {"base": base_settings["encoder"]}
    base_settings, run_settings = flatten_config(base_settings, "model."), flatten_config(run_settings, "model.")
    keys = [key for key in base_settings | run_settings if not key.endswith("dropout")]
    if changed_keys := [key for key in keys if not is_same_setting(key, base_settings.get(key), run_settings.get(key))]:
        differences = "".join(
            f"\n  {key} is {base_settings.get(key)} in the base model, but {run_settings.get(key)} in the config"
            for key in changed_keys
        )
        raise UserError(f"Fine-tuning keeps the model in {base_name}, but:{differences}\nRemove these settings.")
    if config.tokenizer.vocab_size and config.tokenizer.vocab_size < len(base_model.tokenizer):
        raise UserError(
            f"Fine-tuning keeps the tokenizer in {base_name}, which has {len(base_model.tokenizer):,} tokens, "
            f"but tokenizer.vocab_size is {config.tokenizer.vocab_size:,}. Remove that setting."
        )
    tokenizer = _set_target_tag(base_model.tokenizer, config.data.target_lang)
    base_pair, pair = base_model.metadata.language_pair, config.model_metadata.language_pair
    get_language_prefixes(tokenizer, *pair)  # raises for a pair that a multilingual model lacks
    if any(is_other_language(*languages, is_imported=False) for languages in zip(base_pair, pair, strict=True)):
        logger.warning("{} translates {} to {}, and this run {} to {}.".format(base_name, *base_pair, *pair))
    logger.info(f"Starting from the model and the tokenizer in {base_name}.")
    return base_model._replace(tokenizer=tokenizer)


def is_other_language(base_lang: str, lang: str, is_imported: bool) -> bool:
    """Return whether `lang` differs from a base model's `base_lang`, which is empty if the model is multilingual."""
    if is_imported:  # an imported model may name a language family, such as `gmw`
        return are_different_languages(base_lang, lang)
    return bool(base_lang) and get_base_language(base_lang) != get_base_language(lang)


def build_base_translator(
    config: RunConfig, tokenizer: Tokenizer, weights: Mapping[str, Tensor], device: torch.device
) -> Translator:
    """Return a translator for the model of `config` with the base model's `weights`, which it shares on a CPU."""
    model = Seq2Seq.build_uninitialized(config.model, len(tokenizer), tokenizer.special_ids)
    model.load_state_dict(weights, assign=True)
    return Translator(model.to(device), tokenizer, config.model_metadata, is_private=True)


def load_stored_base_weights(config: RunConfig) -> dict[str, Tensor] | None:
    """Return the copy of the base weights in the run directory of `config`, or None if the run has none."""
    path = Path(config.output).expanduser() / BASE_WEIGHTS_FILE
    hint = "To restart, pass --overwrite."
    if path.is_file():
        return load_tensors(path, hint)[0]
    if config.training.requires_base_weights:
        raise UserError(f"{path} is missing, which training.self_replay and training.max_drift require. {hint}")
    return None


def _set_target_tag(tokenizer: Tokenizer, target_lang: str) -> Tokenizer:
    """Return a multilingual `tokenizer` with the tag of `target_lang` as default, so the corpus needs no tags."""
    if len(tokenizer.language_tags) < 2:
        return tokenizer
    tags = tokenizer.find_language_tags(target_lang)
    if len(tags) == 1:
        tokenizer = tokenizer.with_target_language(target_lang)
    if tokenizer.default_language_tag:
        logger.info(f"Sources without a language tag get {tokenizer.default_language_tag}.")
    elif tags:
        logger.warning(
            f"The model has several tags for {target_lang}, so each source must start with one: {' '.join(tags)}"
        )
    else:
        logger.warning(f"The model has no tag for {target_lang}, so each source must start with a supported tag.")
    return tokenizer


class FineTuningValidator(Validator):
    """A validator that limits drift to `training.max_drift`, by interpolating with the base weights (WiSE-FT).

    Its `translator`, which the loop saves, has the interpolated weights. At step 0 it has the base model's languages,
    so an interrupted run never stores the base model's weights under a language pair that they do not translate.
    """

    def __init__(
        self,
        config: RunConfig,
        tokenizer: Tokenizer,
        corpus: InMemoryCorpus,
        device: torch.device,
        state: TrainingState,
    ) -> None:
        super().__init__(config, tokenizer, corpus, device)
        self._config, self._state, self._device = config, state, device
        self.drift_probe: DriftProbe | None = None

    def track_drift(self, base_weights: Mapping[str, Tensor]) -> None:
        """Create `drift_probe` for `base_weights`, and apply `training.max_drift` from now on."""
        translator = build_base_translator(self._config, self.translator.tokenizer, base_weights, self._device)
        self.drift_probe = DriftProbe(translator, self.corpus.sources)
        if self._config.training.max_drift is not None and not self.drift_probe.is_general:
            # The translations of in-domain text are meant to change.
            logger.warning(
                f"training.max_drift is not applied: there are no general sentences in {self._config.data.source_lang}."
            )

    def evaluate_weights(self, weights: Mapping[str, Tensor]) -> dict[str, float] | None:
        model, tokenizer, metadata = self.translator.model, self.translator.tokenizer, self._config.model_metadata
        self.translator, interpolation = Translator(model, tokenizer, metadata), {}
        release_free_memory()
        probe, max_drift = self.drift_probe, self._config.training.max_drift
        if probe and probe.is_general and max_drift is not None and self._state.step:
            interpolation = self._load_interpolated_weights(model, weights, probe, max_drift)
            weights = model.state_dict()
        scores = super().evaluate_weights(weights)
        if self._state.step == 0 and (direction := find_other_base_direction(self._config, tokenizer)):
            metadata = metadata.model_copy(update={"source_lang": direction[0], "target_lang": direction[1]})
        self.translator = Translator(model, tokenizer, metadata)  # this also frees the backend's copy of the weights
        release_free_memory()
        return scores and scores | interpolation

    def _load_interpolated_weights(
        self, model: Seq2Seq, weights: Mapping[str, Tensor], probe: DriftProbe, max_drift: float
    ) -> dict[str, float]:
        """Load the largest fraction of the update to `weights` that `max_drift` allows. Return it and its drift."""
        model.load_state_dict(weights)
        if (drift := probe.measure_drift(model)) <= max_drift:
            return {"update_fraction": 1.0, "drift": drift}
        base_weights = load_stored_base_weights(self._config)  # not kept in memory, since most runs never need them
        assert base_weights

        def load_fraction(fraction: float) -> None:
            for name, tensor in model.state_dict().items():
                if tensor.is_floating_point():
                    tensor.copy_(base_weights[name]).lerp_(weights[name], fraction)

        lower, upper, lower_drift = 0.0, 1.0, 0.0
        while upper - lower > INTERPOLATION_RESOLUTION:
            load_fraction(fraction := (lower + upper) / 2)
            if (drift := probe.measure_drift(model)) <= max_drift:
                lower, lower_drift = fraction, drift
            else:
                upper = fraction
        load_fraction(lower)
        return {"update_fraction": lower, "drift": lower_drift}


def check_direction_was_learned(config: RunConfig, tokenizer: Tokenizer) -> None:
    """Delete the weights and raise `UserError` if the best are still those of a base model for other languages."""
    run_directory = Path(config.output).expanduser()
    if read_stored_header(run_directory / WEIGHTS_FILE)["validation"]["step"] > 0:
        return
    if direction := find_other_base_direction(config, tokenizer):
        # Without the weights, a resumed run would have no baseline to improve on.
        for name in (CHECKPOINT_FILE, WEIGHTS_FILE, BASE_WEIGHTS_FILE):
            (run_directory / name).unlink(missing_ok=True)
        raise UserError(
            f"No model was saved: no validation improved on {config.training.init_from}, which translates "
            f"{direction[0]} to {direction[1]}, not {config.data.source_lang} to {config.data.target_lang}. "
            "Check data.source_lang and data.target_lang, or train again with more data, a higher training limit "
            "or another training.learning_rate."
        )


def find_other_base_direction(config: RunConfig, tokenizer: Tokenizer) -> tuple[str, str] | None:
    """Return the base model's language pair, or None if it already translates that of `config`."""
    base_weights = Path(str(config.training.init_from)).expanduser() / WEIGHTS_FILE
    run_directory = Path(config.output).expanduser()
    records = read_metrics(run_directory)
    metadata = next((record for record in records if record["event"] == "before" and "target_lang" in record), None)
    if metadata is None:  # the metrics log has no record of the base model's languages
        if not base_weights.is_file():
            return None
        metadata = load_tensors(base_weights, CORRUPT_MODEL_HINT)[1]["info"]
    source_lang, target_lang = metadata["source_lang"], metadata["target_lang"]

    is_imported = is_imported_model(run_directory)
    if len(tokenizer.language_tags) > 1:
        has_other_target = not tokenizer.find_language_tags(config.data.target_lang)
    else:
        has_other_target = is_other_language(target_lang, config.data.target_lang, is_imported)
    has_other_source = is_other_language(source_lang, config.data.source_lang, is_imported)
    return (source_lang, target_lang) if has_other_source or has_other_target else None


def map_base_state_dict(model: Seq2Seq, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the state dict of `model` with the base model's `weights`. A context encoder nests them in `base`."""
    state_dict = model.state_dict()
    if state_dict.keys() == weights.keys():
        return dict(weights)
    return state_dict | {re.sub(r"^encoder\.", "encoder.base.", name): tensor for name, tensor in weights.items()}
