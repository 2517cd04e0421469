"""Build a parallel corpus of long lines by concatenating random groups of 1 to 4 lines.

python benchmarks/join_lines.py SOURCE TARGET OUTPUT_SOURCE OUTPUT_TARGET [--passes N]
"""

import argparse
import random
from itertools import cycle
from pathlib import Path

from nmt.io.files import write_text
from nmt.text import read_lines


def group_indices(line_count: int, seed: int) -> list[list[int]]:
    """Shuffle the indices below `line_count` with `seed`, and return them in groups of size 1, 2, 3, 4, 1, ..."""
    indices, group_sizes, groups = random.Random(seed).sample(range(line_count), line_count), cycle([1, 2, 3, 4]), []
    while indices:
        groups.append([indices.pop() for _ in range(min(next(group_sizes), len(indices)))])
    return groups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs=4, type=Path)
    parser.add_argument("--passes", type=int, default=1, help="number of groups that each line occurs in")
    options = parser.parse_args()
    for input_path, output_path in zip(options.files[:2], options.files[2:], strict=True):
        lines = list(read_lines(input_path))
        groups = [group for seed in range(options.passes) for group in group_indices(len(lines), seed)]
        write_text(output_path, "".join(" ".join(lines[index] for index in group) + "\n" for group in groups))


if __name__ == "__main__":
    main()
