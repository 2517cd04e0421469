"""The file names of a run directory, and the check that no output file is also an input of the run."""

import glob
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from nmt.alignment.parameters import ALIGNER_FILE
from nmt.config.generated import CHECKPOINT_FILE, CONFIG_FILE, TOKENIZER_FILE, has_generated_header
from nmt.config.paths import PATH_TABLE_FILE, PRIVATE_DIRECTORY, iterate_paths
from nmt.data import Splits
from nmt.errors import UserError
from nmt.storage.migrations import find_legacy_private_files
from nmt.storage.model_card import MODEL_CARD_FILE, read_model_card
from nmt.storage.model_directory import INFERENCE_PROFILE_FILE, WEIGHTS_FILE
from nmt.training.config import RunConfig
from nmt.training.tensorboard_logger import find_event_files

BASE_WEIGHTS_FILE = "base.safetensors"  # of a fine-tuning run, so that it resumes without `training.init_from`
METRICS_FILE = "metrics.jsonl"
LEARNING_CURVE_FILE = "learning-curve.png"
RESULT_FILE = "result.json"  # written last: it marks the run as finished
TEST_TRANSLATIONS_FILE = f"{PRIVATE_DIRECTORY}/test-translations.txt"
EXAMPLES_FILE = f"{PRIVATE_DIRECTORY}/examples.json"
DROPPED_PAIRS_FILE = f"{PRIVATE_DIRECTORY}/dropped-pairs.txt"
HELD_OUT_FILES = {
    key: (f"{PRIVATE_DIRECTORY}/held-out-{key}.source", f"{PRIVATE_DIRECTORY}/held-out-{key}.target")
    for key in ("valid", "test")
}
CORPUS_FILES = TEST_TRANSLATIONS_FILE, DROPPED_PAIRS_FILE, *HELD_OUT_FILES["valid"], *HELD_OUT_FILES["test"]
PRIVATE_FILES = *CORPUS_FILES, EXAMPLES_FILE, PATH_TABLE_FILE
# In deletion order. `CONFIG_FILE` marks the directory as a run directory, so it is deleted last.
RUN_FILES = (
    RESULT_FILE,
    CHECKPOINT_FILE,
    BASE_WEIGHTS_FILE,
    INFERENCE_PROFILE_FILE,
    WEIGHTS_FILE,
    ALIGNER_FILE,
    TOKENIZER_FILE,
    METRICS_FILE,
    LEARNING_CURVE_FILE,
    *PRIVATE_FILES,
    CONFIG_FILE,
)


def find_temporary_files(run_directory: Path) -> list[Path]:
    """Return the temporary files of incomplete atomic writes in `run_directory`."""
    paths = [
        run_directory / name for name in (*RUN_FILES, MODEL_CARD_FILE, *(Path(name).name for name in CORPUS_FILES))
    ]
    return [match for path in paths for match in path.parent.glob(f".{glob.escape(path.name)}.*.partial")]


def check_config_files(config_files: Iterable[Path], config: RunConfig) -> None:
    """Raise `UserError` if the run could overwrite one of `config_files`, except its generated config.yaml."""
    generated_config_path = Path(config.output).expanduser() / CONFIG_FILE
    user_files = [
        path for path in config_files if not (_is_same_file(path, generated_config_path) and has_generated_header(path))
    ]
    _check_inputs((("CONFIG", path) for path in user_files), config)


def check_input_files(config: RunConfig, splits: Splits) -> None:
    """Raise `UserError` if starting or resuming could delete or replace a file that `config` refers to."""
    _check_inputs(_iterate_input_files(config, splits), config)


def _check_inputs(inputs: Iterable[tuple[str, Path]], config: RunConfig) -> None:
    output_files = _find_output_files(Path(config.output).expanduser())
    for key, path in inputs if output_files else ():
        for output_file in output_files:
            if _is_same_file(path, output_file):
                raise UserError(
                    f"{key}: this run would replace or delete {output_file}, which is one of its inputs. "
                    f"Copy the file out of {config.output} and use the copy, or choose another `output`."
                )


def _find_output_files(run_directory: Path) -> list[Path]:
    """Return every existing file in `run_directory` that a run may delete or replace."""
    names = (*RUN_FILES, MODEL_CARD_FILE) if read_model_card(run_directory) else RUN_FILES
    return [
        *(run_directory / name for name in names if (run_directory / name).exists()),
        *find_legacy_private_files(run_directory, CORPUS_FILES),
        *find_temporary_files(run_directory),
        *find_event_files(run_directory),
    ]


def _iterate_input_files(config: RunConfig, splits: Splits) -> Iterator[tuple[str, Path]]:
    for key, value in iterate_paths(config.model_dump(mode="json")):
        path = Path(value).expanduser()
        yield key, path
        if key.startswith("data."):  # it may be the prefix of line-aligned files
            extensions = config.data.source_lang, config.data.target_lang, "doc"
            yield from ((key, Path(f"{path}.{extension}")) for extension in extensions)
        elif path.is_dir():  # a model directory, whose files may be symbolic links
            yield from ((key, file) for file in path.iterdir())
    if not config.model.input_type.is_text:
        examples = chain(splits.train, splits.valid, splits.test or ())
        images = (example.source.strip() for example in examples)
        yield from (("data", Path(image).expanduser()) for image in images if image.endswith(LEARNING_CURVE_FILE))


def _is_same_file(path: Path, other_path: Path) -> bool:
    """Return whether deleting `other_path` would delete `path`. Hard links count as different files."""
    if not (path.exists() and other_path.exists() and path.samefile(other_path)):
        return False
    return path.stat().st_nlink == 1 or path.resolve() == other_path.resolve()
