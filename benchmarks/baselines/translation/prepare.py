"""Export the model and select the input lines of each case in `request.json`.

This runs in a separate process, because it imports torch.
"""

import json
import shutil
import unicodedata
from pathlib import Path
from typing import Any

import torch

import nmt
from baselines.corpus import read_lines, sample_evenly, write_lines
from baselines.translation.cases import CASES, BenchmarkCase
from baselines.translation.job import RNN_WEIGHTS
from nmt.interop import convert
from nmt.text import split_sentences

LINES_PER_WARMUP_LINE = 8


def read_unique_pairs(translator: nmt.Translator, prefix: Path) -> dict[str, str]:
    """Map each source at `prefix` to its reference, omitting those that nmt would split, to equalize the workload."""
    metadata, pairs = translator.metadata, {}
    for source, reference in zip(*(read_lines(prefix, lang) for lang in metadata.language_pair), strict=True):
        source = unicodedata.normalize("NFC", source.strip())
        (token_ids,) = translator.tokenizer.encode([source])
        if len(split_sentences(source, metadata.source_lang)) == 1 and len(token_ids) <= metadata.max_length:
            pairs.setdefault(source, reference)
    return pairs


def write_vocabulary_map(shortlist: Any, export_directory: Path) -> None:
    """Write `shortlist` as CTranslate2's vmap.txt: a source token, a tab, and the target tokens that it allows.

    The line with an empty source token applies to every sentence.
    """
    tokens = json.loads((export_directory / "shared_vocabulary.json").read_text("utf-8"))
    common_ids = set(shortlist.common.tolist())
    allowed_ids = {"": common_ids}
    for source_id, target_ids in enumerate(shortlist.by_source.tolist()):
        allowed_ids[tokens[source_id]] = {source_id, *filter(None, target_ids)} - common_ids
    lines = (
        f"{source_token}\t{' '.join(tokens[target_id] for target_id in sorted(target_ids))}"
        for source_token, target_ids in allowed_ids.items()
        if target_ids
    )
    write_lines(export_directory / "vmap.txt", lines)


def prepare_case(
    case: BenchmarkCase, model_directory: Path, corpora_directory: Path, max_lines: int | None, export_directory: Path
) -> dict[str, Any]:
    """Export the model to `export_directory`, and return the lines, references and search settings of `case`."""
    translator, corpus_directory = nmt.Translator.load(model_directory, "cpu"), corpora_directory / case.corpus_name
    config = translator.resolve_decoding_config(beam=case.beam)
    if "ctranslate2" in case.baselines:
        convert(model_directory, export_directory, "ctranslate2", overwrite=True)
        if "shortlist" in config.mode:
            write_vocabulary_map(translator.shortlist, export_directory)
    else:
        export_directory.mkdir(exist_ok=True)
        torch.save(translator.model.state_dict(), export_directory / RNN_WEIGHTS)
        shutil.copyfile(model_directory / "tokenizer.model", export_directory / "tokenizer.model")
    pairs = read_unique_pairs(translator, corpus_directory / case.split)
    lines = sample_evenly(sample_evenly(list(pairs), case.max_lines), max_lines)
    train_lines = read_lines(corpus_directory / "train", translator.metadata.source_lang)
    warmup_count = len(lines) // LINES_PER_WARMUP_LINE + 1
    return {
        "mode": config.mode,
        "search": {key: getattr(config, key) for key in ("length_penalty", "max_length_ratio", "max_length_margin")},
        "lines": lines,
        "references": [pairs[line] for line in lines],
        "warmup_lines": sample_evenly([line for line in train_lines if line not in pairs], warmup_count),
    }


def main() -> None:
    request = json.loads(Path("request.json").read_text())
    workloads = {
        name: prepare_case(CASES[name], Path(model), Path(request["corpora"]), request["max_lines"], Path(name))
        for name, model in request["models"].items()
    }
    Path("workloads.json").write_text(json.dumps(workloads))


if __name__ == "__main__":
    main()
