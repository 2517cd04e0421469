"""configs/schema.json is up to date, and accepts and rejects the same configs as `nmt-train`."""

import json
import runpy

import jsonschema
import pytest
import yaml

from nmt.config import Config
from nmt.config.loading import list_presets
from nmt.config.schema import get_field_docstrings
from nmt.errors import UserError
from nmt.training import load_config
from tests.model_factories import MODEL_VARIANTS, build_tiny_model_settings
from tests.test_docs import ROOT, extract_code_blocks

SCHEMA_TEXT = (ROOT / "configs" / "schema.json").read_text("utf-8")
VALIDATOR = jsonschema.Draft7Validator(json.loads(SCHEMA_TEXT))
DATA_TEMPLATE = "data: {source_lang: en, target_lang: de, %s}"


def test_the_schema_file_is_up_to_date():
    VALIDATOR.check_schema(VALIDATOR.schema)
    assert runpy.run_path(ROOT / "scripts" / "generate_config_docs.py")["render_schema"]() == SCHEMA_TEXT, (
        "run scripts/generate_config_docs.py"
    )


@pytest.mark.parametrize("preset", list_presets())
def test_presets_and_resolved_configs_are_valid(preset):
    VALIDATOR.validate(yaml.safe_load(list_presets()[preset].read_bytes()))
    VALIDATOR.validate(load_config(preset).model_dump(mode="json"))


def test_every_model_variant_and_the_documented_example_are_valid():
    for variant in MODEL_VARIANTS.values():
        VALIDATOR.validate({"model": build_tiny_model_settings(*variant)})
    VALIDATOR.validate(yaml.safe_load(extract_code_blocks("docs/training.md", "yaml")[0]))


@pytest.mark.parametrize(
    ("text", "is_valid_config"),
    [
        ("training: {minutes: 10, learning_rate: 1e-3, patience: none, r_drop: auto}", True),
        ("training.steps: 5\nmodel: {decoder.layers: 1}", True),
        ("model: {encoder: {layers: 2}, decoder: {attention: {score: dot, window: local-p}}}", True),
        ("model: {decoder: {attention: {window: {type: local-m, half_width: '3'}}}}", True),
        ("model: {encoder: recurrent, decoder: {type: luong, attention: none}}", True),
        ("output: 2024\ndata:", True),
        ("training: {init_from: old, freeze: encoder}", True),
        (
            DATA_TEMPLATE % "train: [a, {path: b.tsv, weight: 2, columns: [2, en]}], columns: '2,1', cleaning: none",
            True,
        ),
        ("trainig: {steps: 5}", False),
        ("trainig.steps: 5", False),
        ("training: {steps: many}", False),
        ("training: {steps: 0}", False),
        ("training: {label_smoothing: 1}", False),
        ("training: {precision: fp4}", False),
        ("training: {tensorboard: perhaps}", False),
        ("model: {encoder: transfomer}", False),
        ("model: {encoder: {type: transformer, cell: lstm}}", False),
        ("model: {decoder: {attention: {score: dots}}}", False),
        (DATA_TEMPLATE % "train: {path: a, wieght: 2}", False),
    ],
)
def test_the_schema_agrees_with_load_config(text, is_valid_config, tmp_path):
    (path := tmp_path / "custom.yaml").write_text(f"extends: transformer\n{text}")
    assert VALIDATOR.is_valid(yaml.safe_load(path.read_text())) == is_valid_config
    if is_valid_config:
        load_config(path)
    else:
        with pytest.raises(UserError):
            load_config(path)


def test_a_config_with_plugins_may_name_any_component():
    assert VALIDATOR.is_valid({"plugins": "custom.py", "model": {"decoder": {"attention": {"score": "distance"}}}})


def test_field_docstrings_are_inherited_and_parsed_only_on_request():
    class BaseConfig(Config):
        inherited: int = 1
        """Base description."""
        overridden: int = 2
        """Replaced description."""

    class DerivedConfig(BaseConfig):
        overridden: int = 3
        """Derived description."""
        undocumented: int = 4

    assert get_field_docstrings(DerivedConfig) == {
        "inherited": "Base description.",
        "overridden": "Derived description.",
    }
    assert not any(field.description for field in DerivedConfig.model_fields.values())
