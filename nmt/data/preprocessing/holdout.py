"""Selection of validation and test examples that do not overlap with the training set.

Checkpoints store the fingerprints of the selected sets, so the selection for a given config must never change.
"""

import random
from collections.abc import Iterator

import numpy as np

from nmt.data.preprocessing.cleaning import ExampleStatus
from nmt.data.preprocessing.example_features import (
    ExampleFeatureTable,
    compute_membership_mask,
    find_first_occurrences,
    is_first_occurrence,
)
from nmt.errors import UserError

HELD_OUT_FRACTION = 0.05
MAX_HELD_OUT = 1000
SEED = 1  # independent of the run's seed, so that runs with different seeds have the same evaluation sets


def select_held_out_sets(
    features: ExampleFeatureTable,
    statuses: np.ndarray,
    eligible_mask: np.ndarray,
    splits: list[ExampleStatus],
    group_by: str,
) -> str:
    """Assign rows in `eligible_mask` to `splits` by updating `statuses` in place, and return the grouping's name.

    If a grouping cannot fill every split and leave half of the rows for training, the next finer one is used.
    """
    for name, group_ids, disjoint_sides in _iterate_groupings(features, eligible_mask, group_by):
        selected_groups = select_groups(group_ids, len(splits))
        candidate = statuses.copy()
        for split, members in zip(splits, selected_groups, strict=False):
            is_member = compute_membership_mask(group_ids, np.array(members))
            candidate[eligible_mask] = np.where(is_member, np.uint8(split), candidate[eligible_mask])
        for side in disjoint_sides:
            _exclude_leaking_rows(features.load_feature(side), candidate)
        training_count = np.count_nonzero(candidate[eligible_mask] == ExampleStatus.TRAIN)
        is_valid = all(split in candidate for split in splits) and 2 * training_count >= len(group_ids)
        if is_valid or (name == "source" and selected_groups):
            statuses[:] = candidate
            return name
    raise UserError(
        "data.train: there is only one distinct source sentence, so none can be held out for "
        "validation. Add pairs, or set `data.valid`."
    )


def select_groups(group_ids: np.ndarray, split_count: int, seed: int = SEED) -> list[list[int]]:
    """Return the ids of random groups for each split, up to `HELD_OUT_FRACTION` of the rows and `MAX_HELD_OUT` rows.

    `group_ids` holds, for each row, the index of the first row of its group. If no group fits, a split gets the
    smallest one. One group always remains for training, so the result may have fewer than `split_count` items.
    """
    size_array = np.zeros(len(group_ids), np.uint32)
    np.add.at(size_array, group_ids, np.uint32(1))
    group_sizes = size_array.data  # indexing a memoryview is faster than indexing the array
    order = np.fromiter((group_id for group_id, group_size in enumerate(group_sizes) if group_size), np.uint32).data
    random.Random(seed).shuffle(order)  # type: ignore[arg-type]
    selected: list[list[int]] = []
    while len(selected) < split_count and len(order) - sum(map(len, selected)) > 1:
        members, capacity = [], min(max(round(len(group_ids) * HELD_OUT_FRACTION), 1), MAX_HELD_OUT)
        for group_id in order:
            if 0 < group_sizes[group_id] <= capacity:
                members.append(group_id)
                capacity -= group_sizes[group_id]
        selected.append(members or [min(filter(group_sizes.__getitem__, order), key=group_sizes.__getitem__)])
        size_array[selected[-1]] = 0
    return selected


def merge_groups(group_ids: np.ndarray, other_group_ids: np.ndarray) -> np.ndarray:
    """Return the connected components of the rows that share a group in either grouping (vectorized union-find)."""
    roots = group_ids.copy()
    while len(unmerged_rows := np.flatnonzero(roots != roots[other_group_ids])):
        endpoints = roots[unmerged_rows], roots[other_group_ids[unmerged_rows]]
        np.minimum.at(roots, np.maximum(*endpoints), np.minimum(*endpoints))
        while not np.array_equal(roots, compressed := roots[roots]):
            roots = compressed
    return roots


def _iterate_groupings(
    features: ExampleFeatureTable, eligible_mask: np.ndarray, group_by: str
) -> Iterator[tuple[str, np.ndarray, list[str]]]:
    """Yield `(name, group_ids, disjoint_sides)` from coarse to fine. No two splits may overlap in `disjoint_sides`."""

    def compute_group_ids(feature: str) -> np.ndarray:
        return find_first_occurrences(features.load_feature(feature, eligible_mask))

    disjoint_sides = ["source"]
    # If most targets are repeats, they are class labels, which must all occur in the training set.
    if group_by != "source" and is_first_occurrence(compute_group_ids("target")).mean() > 0.5:
        disjoint_sides.append("target")
    if group_by == "document" and not np.array_equal(compute_group_ids("document"), compute_group_ids("source")):
        yield "document", compute_group_ids("document"), disjoint_sides
    if "target" in disjoint_sides:
        yield (
            "source and target",
            merge_groups(compute_group_ids("source"), compute_group_ids("target")),
            disjoint_sides,
        )
    yield "source", compute_group_ids("source"), ["source"]


def _exclude_leaking_rows(hashes: np.ndarray, statuses: np.ndarray) -> None:
    """Set `statuses` to LEAKING where `hashes` also occurs in a split of higher priority (TEST > VALID > TRAIN).

    Such rows exist because documents, and replay corpora, can have sentences in common.
    """
    for split in (ExampleStatus.TEST, ExampleStatus.VALID):
        is_leaking = compute_membership_mask(hashes, hashes[statuses == split]) & (statuses < split)
        statuses[is_leaking] = ExampleStatus.LEAKING
