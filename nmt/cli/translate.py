"""The `nmt-translate` command: translate or score lines and documents."""

from __future__ import annotations

__lazy_modules__ = ["nmt.cli.inputs", "nmt.formats", "nmt.io.binary", "nmt.text"]

import argparse
import json
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nmt.cli.common import Arguments, suspend_garbage_collection, wrap_entry_point
from nmt.cli.inputs import TranslationInput
from nmt.cli.options import MODEL_HELP, CommandParser, add_heatmap_arguments, add_inference_arguments, set_thread_count
from nmt.cli.outputs import (
    check_output_format,
    check_outputs_are_not_inputs,
    list_heatmap_files,
    list_model_files,
    open_output,
)
from nmt.documents import DOCUMENT_FORMATS, find_document_format
from nmt.errors import UserError
from nmt.formats import identification as formats
from nmt.io.binary import BINARY_FORMATS, get_conversion_hint
from nmt.text import read_lines

if TYPE_CHECKING:
    from nmt.alignment.result import PlotType
    from nmt.inputs import SourceText
    from nmt.translation import Translation, Translator

logger = logging.getLogger(__name__)

LINE_FORMAT = "text"  # the value of `--format` for line-by-line translation
CUDA_CHUNK_LINE_COUNT = 16_384  # a GPU needs many lines to fill its length-sorted batches


def build_parser() -> argparse.ArgumentParser:
    parser = CommandParser(
        prog="nmt-translate",
        description="Translate a file or standard input. Plain text gives one output line per input line.",
    )
    add_argument = parser.add_argument
    add_argument("models", metavar="MODEL", nargs="+", help=f"{MODEL_HELP}; multiple models form an ensemble")
    add_argument(
        "-i", "--input", metavar="FILE", type=Path, help="plain text file or document (default: standard input)"
    )
    add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=Path,
        help="output file, replaced only on success; the extension .gz, .bz2, .xz, .zst or .zip selects "
        "compression (default: standard output)",
    )
    add_argument(
        "--format",
        choices=[LINE_FORMAT, *DOCUMENT_FORMATS],
        help="input format; text translates any text file line by line (default: detected from extension and content)",
    )
    add_argument(
        "--glossary",
        metavar="FILE",
        type=Path,
        help="TSV or CSV file of source and target terms; a term without a target is copied",
    )
    add_argument("--glossary-encoding", metavar="ENCODING", help="encoding of the glossary (default: --encoding)")
    add_argument(
        "--score", metavar="FILE", type=Path, help="score the translations in this file instead of translating"
    )
    add_inference_arguments(parser)

    add_argument = parser.add_argument_group("search (defaults are from the model's config)").add_argument
    add_argument("--beam", metavar="N", type=int, help="beam size; 1 is greedy search")
    add_argument(
        "--n-best",
        metavar="N",
        type=int,
        help="print N hypotheses per line, as `zero-based line index ||| text ||| score`",
    )
    add_argument("--length-penalty", metavar="A", type=float, help="divide the log-probability by length ** A")
    add_argument(
        "--coverage-penalty", metavar="B", type=float, help="weight of the penalty for unattended source tokens"
    )
    add_argument("--max-length-ratio", metavar="R", type=float, help="maximum ratio of output tokens to source tokens")
    add_argument(
        "--no-split", dest="split_sentences", action="store_const", const=False, help="disable sentence splitting"
    )
    add_argument(
        "--protect", choices=["all", "markup", "none"], help="spans to mask with placeholders; markup excludes numbers"
    )
    add_argument("--exact", action="store_true", help="alias of --mode exact")
    add_argument(
        "--mode",
        help="inference mode: auto; exact (no lossy optimization); eager (unoptimized torch modules); or lossy "
        "optimizations, applied even if not validated, such as int8+shortlist+pruning on a CPU or fp16 on a GPU",
    )

    add_argument = parser.add_argument_group(
        "sampling (replaces beam search; --n-best sets the sample count)"
    ).add_argument
    add_argument("--sample", action="store_true", help="enable sampling (default temperature: 1)")
    add_argument("--temperature", metavar="T", type=float, help="divide log-probabilities by T")
    add_argument("--top-k", metavar="K", type=int, help="sample from the K most probable tokens")
    add_argument("--top-p", metavar="P", type=float, help="nucleus sampling with cumulative probability P")
    add_argument("--seed", metavar="N", type=int, help="random seed, for reproducible samples")

    add_argument = parser.add_argument_group("alignments").add_argument
    add_argument(
        "--jsonl",
        action="store_true",
        help="print one JSON record per line, with scores, word alignments and attention",
    )
    add_argument(
        "--all-attention", action="store_true", help="like --jsonl, with the attention of every layer, hop and head"
    )
    add_heatmap_arguments(parser)
    return parser


@wrap_entry_point
def main(arguments: Arguments) -> None:
    options = _validate_options(build_parser().parse_args(arguments))
    with ExitStack() as exit_stack:
        source = TranslationInput(options.input, options.encoding, exit_stack)
        if source.file:  # fail before the model is loaded; a pipe is not read until then
            _select_format(source, options)
        _translate_input(source, options)


def _translate_input(source: TranslationInput, options: argparse.Namespace) -> None:
    with suspend_garbage_collection():
        from nmt.placeholders import Glossary
        from nmt.storage.metadata import DecodingConfig
        from nmt.translation import Translator

    set_thread_count(options.threads)
    translator = Translator.load(
        options.models, options.device, options.plugin, source_lang=options.source_lang, target_lang=options.target_lang
    )
    if translator.requires_languages and (input_format := _select_format(source, options)) != LINE_FORMAT:
        translator = translator.with_document_languages(source.document, input_format, source.name)
    translator.check_languages()
    overrides = {name: value for name, value in vars(options).items() if name in DecodingConfig.model_fields}
    if options.score and not options.mode:  # scoring is always exact, and need not wait for a calibration
        overrides["mode"] = "exact"
    decoding_options = translator.resolve_decoding_config(**overrides).model_dump()
    if options.glossary:
        encoding = options.glossary_encoding or options.encoding
        decoding_options["glossary"] = Glossary.read(options.glossary, translator.metadata.language_pair, encoding)
    if options.heatmaps and not translator.metadata.model.has_attention:
        raise UserError(f"--heatmaps requires a model with attention, but {options.models[0]} has no attention.")
    input_format = _select_format(source, options)
    with open_output(options.output, has_other_outputs=bool(options.heatmaps)) as write_output:
        for data in _iterate_results(translator, source, input_format, options, decoding_options):
            write_output(data)
    if options.glossary and not decoding_options["glossary"].was_used:
        column_order = " and then ".join(translator.metadata.language_pair)
        logger.warning(f"No term of {options.glossary} occurs in the input. Check that its columns are {column_order}.")


def _select_format(source: TranslationInput, options: argparse.Namespace) -> str:
    """Return the effective `--format` for `source`. Raise `UserError` if the input or output format is unsupported."""
    writes_records = bool(options.jsonl or options.score or (options.n_best or 1) > 1)
    format_name = options.format or _detect_format(source, writes_records)
    if format_name != LINE_FORMAT and (writes_records or options.heatmaps):
        raise UserError(
            f"{source.name} is translated as a document (--format {format_name}), but --jsonl, --heatmaps, --score "
            "and --n-best require line input. Remove them, or add --format text."
        )
    _check_output_extension(source, format_name, options)
    return format_name


def _detect_format(source: TranslationInput, writes_records: bool) -> str:
    """Return the `--format` value for the detected format of `source`. With `writes_records`, Markdown is text."""
    if source.format == formats.TEXT or (source.format == formats.MARKDOWN and writes_records):
        return LINE_FORMAT
    if not (document_format := find_document_format(source.format)):
        hint = (
            get_conversion_hint(source.format)
            if source.format in BINARY_FORMATS
            else f"Convert it to text or {' or '.join(DOCUMENT_FORMATS)}, or add --format text for line mode."
        )
        raise UserError(f"{source.name} is {source.format}, which nmt-translate does not support. {hint}")
    if source.format == formats.MARKDOWN and formats.identify_extension(source.extension) != formats.MARKDOWN:
        # Never selected by content alone: parsing joins lines, and blocks a caller that waits for each line's output.
        raise UserError(f"{source.name} is {source.format}. Add --format markdown, or --format text for line mode.")
    return document_format.name


def _check_output_extension(source: TranslationInput, format_name: str, options: argparse.Namespace) -> None:
    """Raise `UserError` if the extension of `options.output` contradicts the output for input in `format_name`."""
    if options.jsonl:
        content, compatible_formats = "JSON Lines", {formats.JSON}
    elif options.score:
        content, compatible_formats = "one score per line", {formats.CSV, formats.TSV}
    elif format_name == LINE_FORMAT:
        content, compatible_formats = formats.TEXT, {formats.MARKDOWN}
    else:
        content = DOCUMENT_FORMATS[format_name].description
        compatible_formats = {content, formats.XML} if content == formats.XLIFF else {content}
    if options.format:  # an explicit format overrides detection, but the output never gets a binary format's extension
        compatible_formats |= {formats.identify_extension(source.extension)} - BINARY_FORMATS
        compatible_formats |= formats.TEXT_BASED_FORMATS if format_name == LINE_FORMAT else set()
    check_output_format(options.output, "-o", content, compatible_formats)


def _iterate_results(
    translator: Translator,
    source: TranslationInput,
    input_format: str,
    options: argparse.Namespace,
    decoding_options: dict[str, Any],
) -> Iterator[bytes]:
    if input_format != LINE_FORMAT:
        yield translator.translate_document(
            source.document, input_format, name=source.name, encoding=options.encoding, **decoding_options
        )
    elif options.score:
        yield from map(str.encode, _iterate_scores(translator, source, options))
    else:
        yield from map(str.encode, _iterate_translations(translator, source, options, decoding_options))


def _validate_options(options: argparse.Namespace) -> argparse.Namespace:
    options.jsonl |= options.all_attention
    if options.exact and options.mode not in (None, "exact"):
        raise UserError(f"--exact conflicts with --mode {options.mode}. Specify only one of them.")
    options.mode = "exact" if options.exact else options.mode
    options.temperature = 1.0 if options.sample and options.temperature is None else options.temperature
    options.input, options.output = (None if path == Path("-") else path for path in (options.input, options.output))
    inputs = [options.input, options.glossary, options.score, *options.plugin, *list_model_files(options.models)]
    check_outputs_are_not_inputs(inputs, _list_outputs(options), reads_standard_input=options.input is None)
    if file := next((name for name in options.models[1:] if Path(name).is_file()), None):
        raise UserError(f"MODEL must be a directory, but {file} is a file. To translate it, use -i {file}.")
    for name in ("heatmaps", "glossary", "beam", "n_best", "temperature", "top_k", "top_p") if options.score else ():
        if getattr(options, name) is not None:
            raise UserError(f"--score does not translate, and cannot be combined with --{name.replace('_', '-')}.")
    return options


def _list_outputs(options: argparse.Namespace) -> dict[str, list[Path]]:
    return {"-o": [options.output], "--heatmaps": list_heatmap_files(options.heatmaps, options.heatmap_format)}


def _iterate_chunks(
    translator: Translator, source: TranslationInput, options: argparse.Namespace, max_line_count: int | None = None
) -> Iterator[tuple[int, list[SourceText]]]:
    """Yield `(first_line_number, lines)` for the chunks of `source`, each with at most `max_line_count` lines."""
    line_number = 1
    context_tracker = translator.documents()  # preserves the document context across chunks
    verify_plain_text = not options.format and source.format == formats.TEXT
    min_line_count = CUDA_CHUNK_LINE_COUNT if translator.device.type == "cuda" else 1
    for chunk in source.read_chunks(verify_plain_text, min_line_count):
        if not translator.metadata.model.input_type.is_text:  # each line is the path of an input file
            check_outputs_are_not_inputs(map(str.strip, chunk), _list_outputs(options))
        lines = list(map(context_tracker.follow, chunk))
        for offset in range(0, len(lines), chunk_size := max_line_count or len(lines)):
            yield line_number + offset, lines[offset : offset + chunk_size]
        line_number += len(lines)


def _iterate_translations(
    translator: Translator, source: TranslationInput, options: argparse.Namespace, decoding_options: dict[str, Any]
) -> Iterator[str]:
    """Yield the formatted translations of each chunk of `source`.

    On standard output, a failed line is logged and left empty, and `UserError` is raised after the last line. With
    `options.output`, the first failure raises, because that file is replaced only on success.
    """
    from nmt.translation import ALIGNMENT_BATCH_SIZE

    needs_alignments = bool(options.heatmaps or options.jsonl) and translator.metadata.model.has_attention
    if source.is_terminal:
        lang, eof_key = translator.metadata.source_lang or "the", "Ctrl-Z" if sys.platform == "win32" else "Ctrl-D"
        logger.info(f"Type {lang} text and press Enter; {eof_key} exits. Inference mode: {decoding_options['mode']}.")
    max_line_count, failure_count = ALIGNMENT_BATCH_SIZE if needs_alignments else None, 0
    for first_line_number, lines in _iterate_chunks(translator, source, options, max_line_count):
        translations = translator.translate(
            lines,
            alignments=needs_alignments,
            first_line=first_line_number,
            raise_errors=bool(options.output),
            **decoding_options,
        )
        yield "".join(
            _format_translation(translation, line_number, options, decoding_options["mode"])
            for line_number, translation in enumerate(translations, first_line_number)
        )
        for line_number, translation in enumerate(translations, first_line_number):
            if translation.error:
                logger.error(translation.error)
                failure_count += 1
            if translation.truncated:
                logger.warning(f"Line {line_number}: the translation was truncated at the length limit.")
            if options.heatmaps:
                _save_heatmaps(translation, line_number, options.heatmaps, options.heatmap_format, options.show)
    if failure_count:
        raise UserError(f"Translation failed for {failure_count:,} line(s) of {source.name}; their output is empty.")


def _iterate_scores(translator: Translator, source: TranslationInput, options: argparse.Namespace) -> Iterator[str]:
    targets, line_count = read_lines(options.score, options.encoding), 0
    for first_line_number, sources in _iterate_chunks(translator, source, options):
        chunk_targets = list(islice(targets, len(sources)))
        if len(chunk_targets) < len(sources):
            raise UserError(
                f"--score needs one translation per input line, but {options.score} ends at line "
                f"{first_line_number + len(chunk_targets) - 1:,}, before the input ends."
            )
        scores = enumerate(
            translator.score(
                sources, chunk_targets, length_penalty=options.length_penalty, first_line=first_line_number
            ),
            first_line_number,
        )
        yield "".join(
            _format_json(line=line_number, **asdict(result)) if options.jsonl else f"{result.score:.4f}\n"
            for line_number, result in scores
        )
        line_count += len(sources)
    if any(map(str.strip, targets)):
        raise UserError(
            f"--score needs one translation per input line, but the input ends at line {line_count:,}, "
            f"before {options.score} ends."
        )


def _format_json(**record: Any) -> str:
    return json.dumps(record, ensure_ascii=False) + "\n"


def _format_translation(translation: Translation, line_number: int, options: argparse.Namespace, mode: str) -> str:
    if options.jsonl:
        return _format_json(line=line_number, mode=mode, **translation.to_json(options.all_attention))
    if (options.n_best or 1) > 1:
        return "".join(
            f"{line_number - 1} ||| {candidate.text} ||| {candidate.score:.4f}\n"
            for candidate in translation.candidates
        )
    return translation.text + "\n"


def _save_heatmaps(
    translation: Translation, line_number: int, output_directory: Path, extension: str, show: PlotType
) -> None:
    for segment_number, segment in enumerate(translation.segments, 1):
        file_stem = f"{line_number:04}" if len(translation.segments) == 1 else f"{line_number:04}-{segment_number}"
        assert segment.alignment
        segment.alignment.save(output_directory / f"{file_stem}.{extension}", show=show)
