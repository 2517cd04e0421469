"""Conversion of a `Checkpoint` to nmt's state dict, one tensor at a time."""

import logging
from collections.abc import Collection
from itertools import islice

import torch
from torch import Tensor
from tqdm import tqdm

from nmt.errors import UserError
from nmt.models.positions import compute_sinusoids
from nmt.pretrained.checkpoint import Checkpoint
from nmt.pretrained.families import Family
from nmt.pretrained.families.base import STACKS, WeightMapping
from nmt.pretrained.families.marian import MarianFamily
from nmt.pretrained.families.marian_vocabulary import VocabularyMapping

logger = logging.getLogger(__name__)

SUPPRESSED_TOKEN_BIAS = -1e4
"""The output bias that excludes a token from the softmax."""


def read_embedding_tables(checkpoint: Checkpoint, family: Family) -> list[Tensor]:
    """Return the source, target and output tables. Equal tables are one object.

    As in transformers, a stored table takes precedence over the config's claim that it is tied.
    """
    tables: dict[str, Tensor] = {}
    for name in filter(checkpoint.__contains__, family.embedding_names):
        tables[name] = checkpoint.pop_tensor(name)
        tables[name] = next(table for table in tables.values() if table.equal(tables[name]))
    shared, source, target, output = family.embedding_names
    tied_output = [output] if family.tie_word_embeddings else []
    if getattr(family, "share_encoder_decoder_embeddings", True):
        candidates = [[source, shared, target, *tied_output], [target, shared, source, *tied_output]]
    else:
        candidates = [[source, shared], [target, *tied_output, shared]]
    candidates.append([output, *candidates[1]] if family.tie_word_embeddings else [output])
    # If no candidate is stored, `pop_tensor` raises the error.
    selected_tables = [
        tables[name] if (name := next(filter(tables.__contains__, names), "")) else checkpoint.pop_tensor(names[0])
        for names in candidates
    ]
    if any(table.ndim != 2 for table in selected_tables) or len(selected_tables[1]) != len(selected_tables[2]):
        raise UserError(checkpoint.shape_error_message)
    return selected_tables


def convert_embeddings(tables: list[Tensor], family: Family, vocabulary: VocabularyMapping | None) -> dict[str, Tensor]:
    """Return the one, two or three distinct `tables` as nmt's embeddings. `tables` is emptied, to free its memory."""
    orders = [vocabulary and vocabulary.get_row_order(side) for side in ("source", "target", "target")]
    if tables[0] is tables[1] and orders[0] == orders[1]:
        del tables[0], orders[0]
        if tables[0] is tables[1]:
            del tables[0], orders[0]
    embeddings = {}
    for index, order in enumerate(orders):
        table = tables.pop(0)
        if order:
            table = table[order]
        elif any(table is other_table for other_table in tables):  # `import_tensor` works in place
            table = table.clone()
        mapping = family.get_embedding_mapping(index, "")
        embeddings[mapping.nmt_name] = mapping.import_tensor(table)
    return embeddings


def convert_output_bias(
    checkpoint: Checkpoint,
    family: Family,
    row_count: int,
    excluded_rows: Collection[int],
    vocabulary: VocabularyMapping | None,
) -> Tensor | None:
    """Return the bias of the `row_count` logits, which removes `excluded_rows` from the softmax, or None for none."""
    name = family.output_bias_name
    if not (name or excluded_rows):
        return None
    bias = checkpoint.pop_tensor(name).flatten() if name and name in checkpoint else torch.zeros(row_count)
    if len(bias) != row_count:
        raise UserError(checkpoint.shape_error_message)
    bias[[row for row in excluded_rows if 0 <= row < row_count]] = SUPPRESSED_TOKEN_BIAS
    if not vocabulary:
        return bias
    is_target_token = torch.tensor([piece in vocabulary.rows["target"] for piece in vocabulary.tokenizer.pieces])
    return torch.where(is_target_token, bias[vocabulary.get_row_order("target")], SUPPRESSED_TOKEN_BIAS)


def convert_layers(checkpoint: Checkpoint, family: Family) -> dict[str, Tensor]:
    """Return the tensors that remain in `checkpoint` after the embeddings, and log a warning about unused ones."""
    # One mapping more than there are tensors suffices to raise the error for a missing tensor.
    mappings = list(islice(family.iterate_weight_mappings(), len(checkpoint.get_unread_names()) + 1))
    description = f"Converting {checkpoint.repository.name}"
    weights = {
        mapping.nmt_name: _import_tensor(checkpoint, mapping)
        for mapping in tqdm(mappings, description, leave=False, unit="tensor", disable=None)
    }
    if isinstance(family, MarianFamily):
        _check_stored_sinusoids(checkpoint)
    if unused_names := [name for name in checkpoint.get_unread_names() if name not in family.ignored_tensors]:
        logger.warning(
            f"Ignoring {len(unused_names)} tensors that are not parameters of {family.architecture}, "
            f"such as {unused_names[0]:.80}."
        )
    return weights


def _import_tensor(checkpoint: Checkpoint, mapping: WeightMapping) -> Tensor:
    tensor = checkpoint.pop_tensor(mapping.huggingface_name)
    if tensor.ndim <= (mapping.interleaved_axis or 0):
        raise UserError(checkpoint.shape_error_message)
    return mapping.import_tensor(tensor)


def _check_stored_sinusoids(checkpoint: Checkpoint) -> None:
    """Raise `UserError` if a Marian model has learned positions. Older files store the sinusoids, possibly in fp16."""
    for name in filter(checkpoint.__contains__, (f"model.{stack}.embed_positions.weight" for stack in STACKS)):
        table = _import_tensor(checkpoint, WeightMapping("", name, interleaved_axis=1))
        if not torch.allclose(table, compute_sinusoids(torch.arange(len(table)), table.size(1)), atol=0.01):
            raise UserError(f"{checkpoint.repository}: {name} has learned positions. Only sinusoids can be imported.")
