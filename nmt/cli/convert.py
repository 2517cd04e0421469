"""The `nmt-convert` command: export a model to another toolkit, or import a pretrained one."""

import argparse
import logging

from nmt.cli.common import Arguments, wrap_entry_point
from nmt.cli.options import CommandParser, add_plugin_argument
from nmt.interop import FORMATS, convert

logger = logging.getLogger(__name__)


def build_parser() -> argparse.ArgumentParser:
    parser = CommandParser(
        prog="nmt-convert",
        description="Export a model to another toolkit's format, or import a pretrained Hugging Face model.",
        epilog="Examples: nmt-convert runs/en-de en-de-ct2 --to ctranslate2; "
        "nmt-convert hf:Helsinki-NLP/opus-mt-en-de en-de --to nmt",
    )
    add_argument = parser.add_argument
    add_argument(
        "model",
        metavar="FROM",
        help="run directory, Hugging Face model directory, or hf:OWNER/NAME to download it",
    )
    add_argument("output", metavar="TO", help="output directory")
    add_argument("--to", required=True, choices=FORMATS, help="output format")
    add_argument("--overwrite", action="store_true", help="replace a previous conversion to the same format in TO")
    add_plugin_argument(parser)
    add_argument = parser.add_argument_group("import options (--to nmt)").add_argument
    add_argument("--source-lang", metavar="LANG", help="source language (default: from the model's metadata)")
    add_argument(
        "--target-lang",
        metavar="LANG",
        help="target language; for a multilingual model, the default one",
    )
    add_argument("--valid", metavar="CORPUS", help="corpus for validating lossy inference modes, as in data.valid")
    return parser


@wrap_entry_point
def main(arguments: Arguments) -> None:
    options = build_parser().parse_args(arguments)
    import_options = {key: getattr(options, key) for key in ("source_lang", "target_lang", "valid")}
    convert(options.model, options.output, options.to, options.overwrite, options.plugin, **import_options)
    logger.info(f"Wrote {options.output}")
