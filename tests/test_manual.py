"""Runs the commands and Python examples of each manual page in order, on small test files with the names that it uses.

Scripts take minutes and need real corpora, so only their paths are checked. Tiny models replace those of the
Hub, and an example that needs real weights is fenced as `bash`, which is not run.
"""

import io
import re
import shlex
import shutil
import sys
from importlib import import_module
from pathlib import Path

import pytest
import yaml
from PIL import Image

import nmt
from nmt.attention import SCORES, WINDOWS
from nmt.config.loading import list_presets
from nmt.interop import convert
from nmt.io.files import get_bundled_path
from nmt.training import load_config
from tests.pretrained.factories import save_random_model
from tests.test_docs import DOC_PAGES, ROOT, extract_code_blocks

SHORT_RUN_OVERRIDES = {
    "training.steps": 2,
    "training.validations": 1,
    "training.batch_tokens": 200,
    "search.max_length_ratio": 0,
    "search.max_length_margin": 3,
}
XLIFF_DOCUMENT = (
    '<xliff><file source-language="en"><trans-unit id="1"><source>A dog.</source></trans-unit></file></xliff>'
)
TMX_UNIT_TEMPLATE = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>'
CORPUS_EXTENSIONS = {  # path prefix: the source extension, and then the target extensions
    **{f"dataset/data/task1/raw/{split}": "en de" for split in ("train", "val", "test_2016_flickr")},
    **{f"multi30k/{split}": "en de" for split in ("train", "val", "test2016")},
    **{f"data/{split}": "en de" for split in ("train", "valid", "test")},
    **{f"nli/{split}": "pair label" for split in ("train", "test")},
    "corpus": "en de fr",
    "kyoto/train": "ja en",
    "articles": "en category",
    "corrections": "typed en",
    "questions": "story answer",
}
TRAINED_MODEL_NAMES = "en-de", "demo", "general", "tatoeba", "sentences"  # pages use runs/NAME without training it
T5_REPOSITORY_ID = "google-t5/t5-small"


def read_sample_lines(extension, line_count=30):
    return (get_bundled_path("data") / f"train.{extension}").read_text("utf-8").splitlines()[:line_count]


def build_input_files():
    """Return the lines of each text file that the manual's examples read, by relative path."""
    english_lines, german_lines = read_sample_lines("en", 2), read_sample_lines("de", 2)
    tmx_units = map(TMX_UNIT_TEMPLATE.format, read_sample_lines("en"), read_sample_lines("de"))
    lines_by_path = {
        "README.md": ["# A dog"],
        "captions.csv": [f"{index}.jpg,dog {index}" for index in range(4)],
        "data/test.links": read_sample_lines("links"),
        "job.xlf": [XLIFF_DOCUMENT],
        "memory.tmx": ["<tmx><body>", *tmx_units, "</body></tmx>"],
        "other.gold": ["1-1"] * 2,
        "pairs.txt": ["A dog. ||| Ein Hund."],
        "terms.csv": ["dog,Köter"],
        **dict.fromkeys(["text.gold", "other-tool.links"], ("0-0", "0-0")),
        **dict.fromkeys(["text.en", "test.en"], english_lines),
        **dict.fromkeys(["text.de", "test.de", "old.de", "new.de", "output.de", "reference.fr"], german_lines),
        **dict.fromkeys(["en-zh.hyp.1", "en-zh.ref.A.zh", "en-zh.ref.B.zh"], ("你好",)),
    }
    for prefix, extensions in CORPUS_EXTENSIONS.items():
        for index, extension in enumerate(extensions.split()):
            lines_by_path[f"{prefix}.{extension}"] = read_sample_lines("de" if index else "en")
    return lines_by_path


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to a temporary directory with the examples' input files, whose `data/` replaces the bundled sample."""
    monkeypatch.chdir(tmp_path)
    for registry in SCORES, WINDOWS:  # the examples' plugins register components
        monkeypatch.setattr(registry, "_components", dict(registry._components))
    data_config = {"source_lang": "en", "target_lang": "de"}
    data_config |= {split: f"data/{split}" for split in ("train", "valid", "test")}
    monkeypatch.setattr("nmt.training.config_loading.get_sample_data_config", data_config.copy)
    for path, lines in build_input_files().items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    for image_directory in map(Path, ("photos", "new")):
        image_directory.mkdir()
        for index in range(4):
            Image.new("RGB", (8, 8), 60 * index).save(image_directory / f"{index}.jpg")


def create_model_directories(page_text, training_result):
    """Create the trained models that `page_text` uses, and a local replacement for each of its Hub models."""
    for name in TRAINED_MODEL_NAMES:
        if re.search(rf'(?<!"output": ")runs/{name}\b', page_text):
            shutil.copytree(training_result.output, f"runs/{name}")
    if any(
        f"hf:{T5_REPOSITORY_ID}" in code for code in re.findall(r"```(?:sh|python)\n(.*?)```", page_text, re.DOTALL)
    ):
        Path(T5_REPOSITORY_ID).parent.mkdir()
        save_random_model("t5", Path(T5_REPOSITORY_ID))
    for repository_id in set(re.findall(r"nmt-convert hf:(Helsinki-NLP/\S+)", page_text)):
        convert(ROOT / "tests" / "fixtures" / "format-2" / "imported", repository_id, to="transformers")
        replacements = {
            "vocab.json": (">>eng<<", ">>fra<<" if repository_id.endswith("roa") else "<eng>"),
            "tokenizer_config.json": ("gmw", repository_id.split("-")[-1]),
        }
        for file_name, (old_text, new_text) in replacements.items():
            path = Path(repository_id, file_name)
            path.write_text(path.read_text().replace(old_text, new_text))


def get_short_run_overrides(arguments):
    """Return overrides that shorten the run of `arguments` (CONFIG first) and, except in fine-tuning, shrink it."""
    if "init_from" in " ".join(arguments):
        return SHORT_RUN_OVERRIDES
    overrides = SHORT_RUN_OVERRIDES | {"model.dim": 16, "model.decoder.layers": 1}
    if arguments[0] not in list_presets() or "layers" in load_config(arguments[0]).model.encoder.model_dump():
        overrides["model.encoder.layers"] = 1
    return overrides


def expand_glob(argument):
    return sorted(map(str, Path().glob(argument))) if "*" in argument else [argument]


def run_command(command, input_text, monkeypatch, capsys):
    """Run the argument list `command` in this process, with `input_text` as standard input. Return standard output."""
    program, *arguments = (expanded for argument in command for expanded in expand_glob(argument))
    if program in ("echo", "ls"):
        return "".join(f"{argument}\n" for argument in arguments)
    if program == "nmt-convert":  # use the local directory that `create_model_directories` wrote
        arguments = [argument.removeprefix("hf:") for argument in arguments]
    if program == "torchrun":  # tests/training/test_distributed.py starts real processes
        program, arguments = "nmt-train", ["--overwrite", *arguments[4:]]
    if program in ("nmt-train", "nmt-compare"):
        arguments += (f"{key}={value}" for key, value in get_short_run_overrides(arguments).items())
        arguments = [argument.replace("seed=[1,2,3]", "seed=[1]") for argument in arguments]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(input_text.encode())))
    capsys.readouterr()
    exit_status = import_module(program.replace("nmt-", "nmt.cli.")).main(arguments)
    captured = capsys.readouterr()
    assert exit_status == 0, f"{shlex.join([program, *arguments])}: {captured.err}"
    return captured.out


def run_shell_block(code, monkeypatch, capsys):
    """Interpret the shell `code`, which may use variables, line continuations, globs, `|` and a final `> FILE`."""
    for name, value in re.findall(r"^(\w+)=(\S+)$", code, re.MULTILINE):
        code = code.replace(f"${name}", value)
    for line in code.replace("\\\n", "").splitlines():
        tokens = shlex.split(line.removeprefix("python "), comments=True)
        if not tokens or "=" in tokens[0]:
            continue
        if tokens[0].startswith(("scripts/", "benchmarks/", "examples/")):
            assert (ROOT / tokens[0]).is_file()
            continue
        tokens, output_path = (tokens[:-2], tokens[-1]) if tokens[-2] == ">" else (tokens, None)
        piped_text = ""
        for command in "\0".join(tokens).split("\0|\0"):
            piped_text = run_command(command.split("\0"), piped_text, monkeypatch, capsys)
        if output_path:
            Path(output_path).write_text(piped_text, "utf-8")


def parametrize_pages(language):
    """Parametrize a test's `page` with the manual pages that have a code block in `language`."""
    pages = [page for page in DOC_PAGES if extract_code_blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.mark.usefixtures("working_directory")
@parametrize_pages("sh")
def test_page_examples_run(page, training_result, monkeypatch, capsys):
    page_text, original_train = page.read_text("utf-8"), nmt.train

    def train_briefly(config, overrides):
        return original_train(config, overrides | get_short_run_overrides([config]))

    create_model_directories(page_text, training_result)
    page_text = page_text.replace(f"hf:{T5_REPOSITORY_ID}", T5_REPOSITORY_ID)
    monkeypatch.setattr(nmt, "train", train_briefly, raising=False)
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page_text, re.DOTALL):
        if file_name_match := re.match(r"# (\w+\.(?:py|yaml))\n", code):
            Path(file_name_match[1]).write_text(code, "utf-8")
        elif language == "sh":
            run_shell_block(code, monkeypatch, capsys)
        elif language == "python":
            exec(code, {})


@parametrize_pages("yaml")
def test_page_configs_are_valid(page, tmp_path):
    for code in extract_code_blocks(page, "yaml"):
        config = {"extends": "transformer", "data.source_lang": "en", "data.target_lang": "de"} | yaml.safe_load(code)
        (tmp_path / "example.yaml").write_text(yaml.safe_dump(config))
        assert load_config(tmp_path / "example.yaml").data.train
