"""Generate docs/configuration.md and configs/schema.json from the config classes and their field docstrings."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from nmt.attention import SCORES, WINDOWS, AttentionConfig
from nmt.config import ComponentConfig, Config
from nmt.config.loading import list_presets
from nmt.config.registry import is_built_in
from nmt.config.schema import NULL_SCHEMA, JsonSchemaBuilder, get_field_docstrings
from nmt.data import CorpusConfig, DataConfig
from nmt.data.config import CleaningConfig, HeldOutConfig
from nmt.models import DECODERS, ENCODERS, ModelConfig
from nmt.models.pooling import PoolingConfig
from nmt.storage.metadata import DecodingConfig
from nmt.tokenization import TokenizerConfig
from nmt.training import RunConfig, TrainingConfig

PAGE_PATH = Path(__file__).parents[1] / "docs" / "configuration.md"
SCHEMA_PATH = Path(__file__).parents[1] / "configs" / "schema.json"
INTRODUCTION = """# Configuration

This page lists every config key and its default. The presets in [`configs/`](../configs) override some defaults, and
[Training](training.md) describes how configs are merged. `scripts/generate_config_docs.py` generates this page.

[`configs/schema.json`](../configs/schema.json) is the corresponding JSON schema. An editor with the YAML language
server completes and validates a config whose first line is `# yaml-language-server: $schema=PATH/schema.json`. In an
installed package, the schema is in `nmt/bundled/configs`. It validates each key in isolation, and skips dotted keys
and the `model` section of a file with `plugins`. `nmt-train` validates the entire config.
"""


def list_sections() -> dict[str, type[Config]]:
    """Return the config class of each section of the page, by heading."""

    def list_components(title, registry):
        built_in_names = [name for name in sorted(registry) if is_built_in(registry[name])]
        return {f"{title}: {name}": registry[name].Options for name in built_in_names}

    return {
        "Top level": RunConfig,
        "data": DataConfig,
        "A corpus in data.train, replay, valid or test": CorpusConfig,
        "data.cleaning": CleaningConfig,
        "data.held_out": HeldOutConfig,
        "tokenizer": TokenizerConfig,
        "training": TrainingConfig,
        "search": DecodingConfig,
        "model": ModelConfig,
        "model.pooling": PoolingConfig,
        **list_components("model.encoder", ENCODERS),
        **list_components("model.decoder", DECODERS),
        "attention and self_attention": AttentionConfig,
        **list_components("score", SCORES),
        **list_components("window", WINDOWS),
    }


def format_default(value: object) -> str:
    """Return the default `value` in YAML flow style."""
    if isinstance(value, ComponentConfig):
        return value.type
    if isinstance(value, Config):
        return (
            "{"
            + ", ".join(f"{key}: {format_default(getattr(value, key))}" for key in sorted(value.model_fields_set))
            + "}"
        )
    return str(value).lower()


def render_page() -> str:
    lines = [INTRODUCTION]
    for title, config in list_sections().items():
        docstrings, rows = get_field_docstrings(config), []
        for key, field in config.model_fields.items():
            default = "" if field.is_required() else f"`{format_default(field.default)}`"
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else []
            sentences = [
                docstrings.get(key, ""),
                "One of " + ", ".join(f"`{choice}`" for choice in choices) + "." if choices else "",
            ]
            if key != "type":
                rows.append(f"| `{key}` | {default} | {' '.join(filter(None, sentences))} |")
        if rows:
            lines += [f"## {title}\n", "| Key | Default | Description |", "|---|---|---|", *rows, ""]
    return "\n".join(lines)


def render_schema() -> str:
    builder = JsonSchemaBuilder()
    root = builder.build_section_schema(RunConfig)
    properties = root["properties"]
    properties["extends"] = {
        "description": "A preset name or a config file path.",
        "type": "string",
        "examples": list(list_presets()),
    }
    properties["data"] = {"anyOf": [properties["data"], NULL_SCHEMA]}
    # Plugins register components that the schema does not describe.
    model_schema, properties["model"] = properties["model"], {"type": "object"}
    root |= {"if": {"required": ["plugins"]}, "else": {"properties": {"model": model_schema}}}
    header = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "nmt-train configuration"}
    return json.dumps(header | root | {"definitions": builder.definitions}, indent=1) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8", newline="\n")
    SCHEMA_PATH.write_text(render_schema(), encoding="utf-8", newline="\n")
