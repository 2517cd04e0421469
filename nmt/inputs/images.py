"""The input type whose source lines are file paths: of images, or of precomputed feature grids."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np

from nmt.errors import UserError
from nmt.inputs.document_context import SourceText, get_text
from nmt.inputs.encoder_input import EncoderInput
from nmt.inputs.image_backbone import load_image_backbone
from nmt.inputs.input_types import InputType
from nmt.text import is_blank
from nmt.tokenization import Tokenizer

CACHE_BYTES = 1 << 30  # the capacity of the LRU cache of loaded arrays
MAX_FEATURE_COUNT = 1 << 26  # per .npy file


@dataclass(frozen=True)
class ImageInput(InputType):
    """An image, loaded as (size, size, 3) uint8 pixels or, if `features` is set, as (grid, grid, features) floats.

    `pretrained` names the network that extracts the features of a file that is not a .npy file.
    """

    name = "images"
    is_text = is_sentence = False
    size: int
    grid: int
    features: int | None = None
    pretrained: str | None = None

    def encode_texts(self, texts: Sequence[str | SourceText], tokenizer: Tokenizer, lang: str) -> list[EncoderInput]:
        # One placeholder id per cell (EOS is the last) sizes batches and attention as for a sentence. None is embedded.
        token_ids = [0] * (self.grid**2 - 1)
        return [
            EncoderInput(token_ids, load_array=None if is_blank(text) else self._create_loader(text))
            for text in map(get_text, texts)
        ]

    @property
    def empty_array(self) -> np.ndarray:
        """The all-zero array that represents a blank source line."""
        if self.features:
            return np.zeros((self.grid, self.grid, self.features), np.float32)
        return np.zeros((self.size, self.size, 3), np.uint8)

    def _create_loader(self, text: str) -> Callable[[], np.ndarray]:
        self.validate_text(text)
        path = parse_image_path(text)
        return partial(_get_cached_loader(self), path, path.stat().st_mtime_ns)

    def validate_text(self, text: str) -> None:
        path = parse_image_path(text)
        if not os.path.isfile(path):  # noqa: PTH113 (pathlib's raises on a name that is too long)
            raise UserError(
                f"This model reads images, but there is no file {text.strip()!r:.200}. Each source line must be an "
                "image path, relative to the working directory or, in training, to data.source_folder."
            )
        if is_feature_file(path) and not self.features:
            raise UserError(
                f"{path} is a feature file, but this model reads pixels. Pass an image file, or train with "
                "model.encoder.features set."
            )
        if not is_feature_file(path) and self.features:
            if not self.pretrained:
                raise UserError(
                    f"{path} is not a .npy file, which model.encoder.features={self.features} requires unless "
                    "model.encoder.pretrained is set."
                )
            load_image_backbone(self.pretrained)  # before several search threads would load it concurrently

    def load_array(self, path: Path) -> np.ndarray:
        """Return the pixels of the file at `path`, or its features, average-pooled to `grid` x `grid`."""
        if not self.features:
            return read_image(path, self.size)
        if is_feature_file(path):
            features = _read_feature_grid(path, self.features)
        else:
            features = load_image_backbone(str(self.pretrained))(read_image(path, self.size))
            if features.shape[-1] != self.features:
                raise UserError(
                    f"{self.pretrained} outputs {features.shape[-1]} features, but model.encoder.features is "
                    f"{self.features}. Set it to {features.shape[-1]}."
                )
        import torch  # imported here, so that reading a corpus does not load it

        channels_first = torch.from_numpy(features).permute(2, 0, 1)
        return torch.nn.functional.adaptive_avg_pool2d(channels_first, self.grid).permute(1, 2, 0).numpy()


@cache
def _get_cached_loader(input_type: ImageInput) -> Callable[[Path, int], np.ndarray]:
    """Return `input_type.load_array` with an LRU cache whose key is the path and its modification time."""
    return lru_cache(CACHE_BYTES // input_type.empty_array.nbytes)(lambda path, _mtime_ns: input_type.load_array(path))


def parse_image_path(text: str) -> Path:
    return Path(os.path.expanduser(text.strip()))  # noqa: PTH111 (pathlib's raises if `~name` is no user)


def is_feature_file(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def read_image(path: Path, size: int, squared: bool = True) -> np.ndarray:
    """Return the image at `path` as (height, width, 3) uint8, with its EXIF orientation applied and a white background.

    If `squared`, it is resized to `size` x `size`. Otherwise it keeps its aspect ratio, with no side above `size`.
    """
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as file:
            file.draft("RGB", (size, size))  # a JPEG decodes much faster at a reduced scale
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # `convert` would clip 16-bit values
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read {path} as an image ({error!s:.120}). Save it as PNG or JPEG.") from None
    if squared:
        return np.array(image.resize((size, size)))
    image.thumbnail((size, size))
    return np.array(image)


def _read_feature_grid(path: Path, feature_dim: int) -> np.ndarray:
    """Return the .npy file at `path` as (height, width, feature_dim). It may be channels-first or flattened."""
    try:
        array: np.ndarray = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path} as an array ({error!s:.120}). Write it with numpy.save.") from None
    shape, grid_size = array.shape, math.isqrt(array.size // feature_dim)
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.shape == (grid_size * grid_size, feature_dim):
        array = array.reshape(grid_size, grid_size, feature_dim)
    elif array.ndim == 3 and array.shape[2] != feature_dim:
        array = array.transpose(1, 2, 0)
    if array.shape[2:] != (feature_dim,) or array.dtype.kind not in "fiub" or not 0 < array.size <= MAX_FEATURE_COUNT:
        raise UserError(
            f"{path} has dtype {array.dtype} and shape {shape}. Expected a numeric (height, width, "
            f"{feature_dim}) array of 1 to {MAX_FEATURE_COUNT:,} elements. Check model.encoder.features."
        )
    if not np.isfinite(grid := np.array(array, np.float32)).all():
        raise UserError(f"{path} contains NaN or infinite values. Extract its features again.")
    return grid
