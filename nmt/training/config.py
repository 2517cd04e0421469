"""The root config of a training run, and its `training` section."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from nmt.config import Config, Fraction, ValueOrAuto
from nmt.config.merging import is_null_value
from nmt.data import DataConfig
from nmt.data.config import PathString
from nmt.models import ModelConfig
from nmt.storage.metadata import DecodingConfig, ModelMetadata
from nmt.tokenization import TokenizerConfig
from nmt.training.optimizer import OptimizerConfig

TRAINING_LIMIT_KEYS = ("steps", "epochs", "minutes")
UnitInterval = Annotated[float, Field(ge=0, le=1)]


def parse_string_list(value: Any) -> list[str]:
    if is_null_value(value):
        return []
    return [str(item) for item in (value if isinstance(value, list) else [value])]


StringList = Annotated[list[str], BeforeValidator(parse_string_list)]


class TrainingConfig(OptimizerConfig):
    steps: PositiveInt | None = None
    """The training limit in optimizer steps. The last limit that is set applies; outside fine-tuning, 30 epochs."""
    epochs: PositiveFloat | None = None
    """The training limit in epochs."""
    minutes: PositiveFloat | None = None
    """The training limit in minutes of wall time, from the start of the command to a usable model."""
    init_from: PathString | None = None
    """The base model to fine-tune: a directory or `hf:OWNER/NAME`. The run inherits its model and tokenizer."""
    max_drift: Annotated[float, Field(ge=0, le=100)] | None = None
    """Interpolate with the base weights until at most this percentage of tokens changes on general sentences."""
    self_replay: NonNegativeFloat = 0.0
    """The weight of the KL loss to the base model on random words of its vocabulary, which prevents forgetting."""
    freeze: StringList = Field(default=[])
    """Modules that fine-tuning does not update, such as `embeddings`, `encoder` or `decoder.layers.0`."""
    warmup: UnitInterval = 0.05
    """The initial fraction of the training limit over which the learning rate increases linearly from zero."""
    decay: UnitInterval = 0.6
    """The final fraction of the training limit over which the learning rate decays linearly to zero."""
    batch_tokens: ValueOrAuto[PositiveInt] = "auto"
    """Target tokens in a batch, without padding. `auto` is 2,048; up to 16,384 on a GPU; from 512 in fine-tuning."""
    accumulation: PositiveInt = 1
    """The number of batches whose gradients each process accumulates per step."""
    label_smoothing: Fraction = 0.1
    """The fraction of each target's probability mass that is distributed uniformly over the vocabulary."""
    dropout: bool = True
    """`false` disables every dropout of the model during this run, without changing the model's settings."""
    r_drop: ValueOrAuto[NonNegativeFloat] = "auto"
    """The weight of the R-Drop KL loss, which runs each pair twice. `auto` is 0 at first, and 2 after many epochs."""
    softmax_sample: ValueOrAuto[NonNegativeInt] = "auto"
    """Negative samples for the sampled softmax; 0 disables it. `auto` is 2,048 on a CPU with over 8,192 tokens."""
    links: PathString | None = None
    """Word alignments in Pharaoh format, one line per pair of `data.train`, to supervise one attention head."""
    links_weight: PositiveFloat = 0.1
    """The weight of the guided alignment loss."""
    validations: PositiveInt = 6
    """The number of validations, evenly spaced over the training limit."""
    metric: Literal["bleu", "exact_match"] = "bleu"
    """The validation metric that selects the weights; below 3 BLEU, the loss does. Use `exact_match` for labels."""
    validation_beam: PositiveInt = 1
    """The beam size during validation."""
    patience: PositiveInt | None = 3
    """Stop early after this many consecutive validations that improve neither `metric` nor the loss."""
    checkpoint_minutes: PositiveFloat = 5.0
    """The maximum interval between checkpoints, in minutes. Validations and Ctrl-C also write one."""
    tensorboard: bool = False
    """Also log the metrics to `tensorboard` in the output directory. Requires the `tensorboard` extra."""
    device: str = "auto"
    """`cpu`, `cuda` or `cuda:N`; `auto` selects CUDA if it is available."""
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    """`auto` is bf16 where the hardware has it; otherwise fp16 with loss scaling on a GPU, and fp32 on a CPU."""
    cuda_graphs: bool = False
    """On a GPU, pad batches to fixed shapes and run each step as CUDA graphs. Experimental: not yet run on a GPU."""
    compile: ValueOrAuto[bool] = "auto"
    """With `cuda_graphs`, use `torch.compile`. `auto` compiles if the run should take at least three minutes."""

    @model_validator(mode="after")
    def _check_training_limit(self) -> Self:
        if sum(getattr(self, unit) is not None for unit in TRAINING_LIMIT_KEYS) != 1:
            raise ValueError("set exactly one training limit: steps, epochs or minutes.")
        return self

    @model_validator(mode="after")
    def _check_fine_tuning_keys(self) -> Self:
        if self.freeze and not self.init_from:
            raise ValueError("`freeze` requires `init_from`, since frozen modules would keep random weights.")
        if self.requires_base_weights and not self.init_from:
            raise ValueError("`self_replay` and `max_drift` require `init_from`, the model that they preserve.")
        return self

    @property
    def requires_base_weights(self) -> bool:
        """Whether training needs the base model's weights after the first step too."""
        return bool(self.self_replay) or self.max_drift is not None

    @property
    def training_limit(self) -> tuple[float, str]:
        """The limit as `(value, unit)`, where the unit is one of `TRAINING_LIMIT_KEYS`."""
        return next((getattr(self, unit), unit) for unit in TRAINING_LIMIT_KEYS if getattr(self, unit) is not None)


class RunConfig(Config):
    output: Annotated[str, Field(min_length=1)]
    """The run directory. The default is `runs/<config>-<source>-<target>`, with `-tuned` appended when fine-tuning."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 1
    """The random seed for weight initialization, batch order and dropout."""
    plugins: StringList = Field(default=[])
    """Python files that register custom components. They are executed, unless only a run's config.yaml lists them."""
    data: DataConfig
    """The corpora. The default is the bundled synthetic sample."""
    tokenizer: TokenizerConfig = TokenizerConfig()
    model: ModelConfig
    training: TrainingConfig
    search: DecodingConfig = DecodingConfig()

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        if self.search.is_sampling:
            raise ValueError(
                "search: temperature, top_k and top_p are not allowed in training. Set them when translating."
            )
        if self.search.mode not in ("auto", "exact", "eager"):
            raise ValueError(
                f"search.mode must be auto, exact or eager in training, but is {self.search.mode!r}. "
                "Set other modes when translating."
            )
        input_type = self.model.input_type
        reason = f"the model reads {input_type.name}" if self.model.has_attention else "model.decoder.attention is none"
        if self.search.coverage_penalty and not self.model.supports_word_alignment:
            raise ValueError(f"search.coverage_penalty needs attention over a source sentence, but {reason}.")
        if self.training.links and not self.model.supports_word_alignment:
            raise ValueError(f"training.links needs attention over a source sentence, but {reason}.")
        if self.data.source_folder and input_type.is_text:
            raise ValueError(f"data.source_folder is for images, but the model reads {input_type.name}.")
        return self

    @model_validator(mode="after")
    def _check_base_model(self) -> Self:
        base_directory = self.training.init_from
        if base_directory and Path(base_directory).expanduser().resolve() == Path(self.output).expanduser().resolve():
            raise ValueError(
                f"training.init_from equals `output`, so {base_directory} would be overwritten. Set another `output`."
            )
        if self.training.requires_base_weights and not self.model.input_type.is_sentence:
            raise ValueError(
                "training.self_replay and training.max_drift require a model that translates sentences, "
                f"but this model reads {self.model.input_type.name}."
            )
        return self

    @property
    def model_metadata(self) -> ModelMetadata:
        return ModelMetadata(
            source_lang=self.data.source_lang,
            target_lang=self.data.target_lang,
            model=self.model,
            search=self.search,
            max_length=self.data.max_length,
        )
