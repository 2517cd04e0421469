"""The argument parser and the options shared by several commands."""

import argparse
from pathlib import Path
from typing import Any

from nmt.errors import UserError

MAX_THREADS = 1024
MODEL_HELP = "output directory of nmt-train, Hugging Face model directory, or hf:OWNER/NAME"


class _StoreOnce(argparse.Action):
    """Like argparse's `store` action, but a second occurrence is an error instead of an override."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: Any, option: str | None = None
    ) -> None:
        stored_options = vars(namespace).setdefault("_stored_options", set())
        if option and self.dest in stored_options:
            raise argparse.ArgumentError(self, "takes a single value, but was specified more than once")
        stored_options.add(self.dest)
        setattr(namespace, self.dest, values)


class CommandParser(argparse.ArgumentParser):
    """The argument parser of every command. It rejects a single-valued option that is repeated."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.register("action", None, _StoreOnce)


def add_plugin_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        metavar="FILE",
        action="append",
        default=[],
        help="Python file that registers custom model components",
    )


def add_inference_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the language pair, `--encoding`, `--device`, `--threads` and `--plugin` to `parser`."""
    add_argument = parser.add_argument
    for side, example in (("source", "en"), ("target", "pt-BR")):
        add_argument(
            f"--{side}-lang",
            metavar="LANG",
            help=f"{side} language of a multilingual model, as a BCP 47 tag such as {example} (default: the model's)",
        )
    add_argument(
        "--encoding", default="utf-8", help="encoding of text files without a byte order mark (default: utf-8)"
    )
    add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: auto)")
    add_argument("--threads", metavar="N", type=int, help="CPU thread count (default: one per core)")
    add_plugin_argument(parser)


def add_heatmap_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument_group("heatmaps").add_argument
    add_argument("--heatmaps", metavar="DIR", type=Path, help="write one heatmap per sentence to this directory")
    add_argument("--heatmap-format", choices=["png", "svg", "pdf"], default="png", help="default: png")
    add_argument(
        "--show",
        choices=["auto", "links", "attention", "heads", "pieces"],
        default="auto",
        help="matrix to plot: links (word alignment), attention (by word), heads (by layer and head), "
        "or pieces (by subword token); auto selects links for a sentence",
    )


def set_thread_count(thread_count: int | None) -> None:
    if thread_count is not None:
        if not 1 <= thread_count <= MAX_THREADS:
            raise UserError(f"--threads must be from 1 to {MAX_THREADS}, but is {thread_count}.")
        import torch

        torch.set_num_threads(thread_count)
