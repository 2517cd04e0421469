"""Model conversion. Files are staged in a temporary directory, so a failed conversion leaves the output unchanged."""

import importlib
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nmt.errors import UserError
from nmt.io.files import open_atomic

EXPORT_MODULES = {"ctranslate2": "nmt.interop.ctranslate2", "transformers": "nmt.interop.huggingface"}
"""Each module defines `export_model(saved, output_directory)`. Its dependencies are in the extra of the same name."""
FORMATS = (*EXPORT_MODULES, "nmt")


def convert(
    model: str | Path,
    output: str | Path,
    to: str,
    overwrite: bool = False,
    plugins: Iterable[str | Path] = (),
    *,
    source_lang: str | None = None,
    target_lang: str | None = None,
    valid: Any = None,
) -> None:
    """Convert `model` to the format `to`, and write it to the directory `output`.

    `overwrite` allows replacing an earlier conversion, but no other file. `plugins` are loaded before an export.
    `to="nmt"` imports a Hugging Face model from a directory or `hf:OWNER/NAME`. In that case, `source_lang` and
    `target_lang` override the model's languages, and `valid`, in any format that `data.valid` accepts, is the corpus
    on which lossy optimizations are validated.
    """
    if to not in FORMATS:
        raise UserError(f"Unknown format {to!r} for --to. Choose from: {', '.join(FORMATS)}.")
    if to != "nmt" and (source_lang or target_lang or valid):
        raise UserError(f"--source-lang, --target-lang and --valid require --to nmt, but --to is {to}. Remove them.")
    output = Path(output).expanduser()
    from nmt.config.generated import TOKENIZER_FILE
    from nmt.interop.output_directory import check_output_directory, check_replaceable, select_changed_files
    from nmt.storage.model_card import read_model_card, write_model_card
    from nmt.storage.model_directory import WEIGHTS_FILE

    check_output_directory(output, Path(model).expanduser(), to)
    with tempfile.TemporaryDirectory() as temporary_path:
        staging_directory = Path(temporary_path)
        if to == "nmt":
            check_replaceable(output, [WEIGHTS_FILE, TOKENIZER_FILE], to, overwrite)  # before any download
            model_card = _import_model(model, staging_directory, source_lang, target_lang, valid)
        else:
            model_card = _export_model(model, staging_directory, to, plugins)
        staged_files = sorted(staging_directory.iterdir())
        changed_names = select_changed_files(staged_files, output, model_card)
        check_replaceable(output, changed_names, to, overwrite)
        for file in (file for file in staged_files if file.name in changed_names):
            with file.open("rb") as staged_file, open_atomic(output / file.name) as output_file:
                shutil.copyfileobj(staged_file, output_file)
    if model_card != read_model_card(output):
        write_model_card(output, model_card)


def _export_model(model: str | Path, staging_directory: Path, to: str, plugins: Iterable[str | Path]) -> str | None:
    """Export `model` into `staging_directory` in the format `to`, and return its model card."""
    try:
        exporter = importlib.import_module(EXPORT_MODULES[to])
    except ModuleNotFoundError as error:
        raise UserError(f"{error}. Install nmt with the extra for this format: pip install '.[{to}]'") from None
    from nmt.config.plugins import load_plugins
    from nmt.pretrained import resolve_model
    from nmt.storage.model_card import read_model_card
    from nmt.storage.model_directory import load_model

    load_plugins(plugins)
    model_directory = resolve_model(model)
    exporter.export_model(load_model(model_directory), staging_directory)
    return read_model_card(model_directory)


def _import_model(
    model: str | Path, staging_directory: Path, source_lang: str | None, target_lang: str | None, valid: Any
) -> str | None:
    """Import the Hugging Face `model` into `staging_directory`, and return its model card."""
    from nmt.pretrained.importing import import_model
    from nmt.pretrained.repository import HuggingFaceRepository
    from nmt.storage.metadata import ModelMetadata
    from nmt.storage.model_card import MODEL_CARD_FILE, EvaluationRow, read_model_card
    from nmt.translation.calibration import enable_calibration
    from nmt.workflows.inference_tuning import tune_imported_model

    def evaluate_model(model_directory: Path, metadata: ModelMetadata) -> list[EvaluationRow]:
        if not all(metadata.language_pair):
            raise UserError(f"--valid requires one language pair for {model}. Set --source-lang and --target-lang.")
        return tune_imported_model(model_directory, valid, metadata)

    import_model(
        HuggingFaceRepository(model), staging_directory, source_lang, target_lang, evaluate_model if valid else None
    )
    enable_calibration(staging_directory)
    model_card = read_model_card(staging_directory)
    (staging_directory / MODEL_CARD_FILE).unlink()  # `convert` writes it, unless the user has edited the existing one
    return model_card
