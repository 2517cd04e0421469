"""A frozen, pretrained image network that converts pixels to a grid of features."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from nmt.errors import UserError
from nmt.io.hub import HUB_PREFIX, is_repository_id, parse_hub_name


@cache
def load_image_backbone(name: str) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from (size, size, 3) uint8 pixels to (height, width, features) floats.

    `name` is a directory or `hf:OWNER/NAME`. Raises a `UserError` if the network cannot be loaded.
    """
    import torch

    try:
        from transformers import AutoModel, ImageProcessingMixin
    except ModuleNotFoundError:
        raise UserError("model.encoder.pretrained requires transformers: pip install '.[pretrained]'") from None
    repository_id = parse_hub_name(name)
    path = repository_id or _find_local_directory(name)
    is_local = repository_id is None
    try:
        with torch.random.fork_rng(devices=[]):
            network = AutoModel.from_pretrained(
                path,
                use_safetensors=True,
                trust_remote_code=False,
                local_files_only=is_local,
                attn_implementation="eager",  # config.json could otherwise name a kernel repository to download
            )
        network = network.float().eval()
        processor_config, _ = ImageProcessingMixin.get_image_processor_dict(path, local_files_only=is_local)
    except (OSError, ValueError, ImportError) as error:
        reason = " ".join(str(error).split())
        raise UserError(f"model.encoder.pretrained: cannot load {name} as an image network: {reason:.300}") from None
    mean, std = (torch.tensor(processor_config.get(key) or 0.5) for key in ("image_mean", "image_std"))

    @torch.inference_mode()
    def extract_features(pixels: np.ndarray) -> np.ndarray:
        normalized = (torch.from_numpy(pixels) / 255 - mean) / std
        try:
            states = network(pixel_values=normalized.permute(2, 0, 1)[None]).last_hidden_state[0]
        except ValueError as error:
            raise UserError(
                f"{name} rejects images of model.encoder.size={len(pixels)}. Set a size it supports: {error!s:.200}"
            ) from None
        if states.dim() == 3:
            return states.permute(1, 2, 0).numpy()
        grid_size = math.isqrt(len(states))  # the patches of a vision Transformer follow its class token
        return states[-grid_size * grid_size :].unflatten(0, (grid_size, grid_size)).numpy()

    return extract_features


def _find_local_directory(name: str) -> str:
    """Return `name` as a directory, or else the cached snapshot of a bare `OWNER/NAME`, which older models store.

    transformers must not resolve that name: huggingface_hub sends a request even with `local_files_only`.
    """
    from huggingface_hub import try_to_load_from_cache

    if os.path.isdir(path := os.path.expanduser(name)):  # noqa: PTH111, PTH112 (pathlib's raises if `~name` is no user)
        return path
    message = f"model.encoder.pretrained: {name} is not a directory."
    if not is_repository_id(name):
        raise UserError(message)
    with suppress(ValueError):  # the Hub's rules for names are stricter
        if isinstance(config_path := try_to_load_from_cache(name, "config.json"), str):
            return str(Path(config_path).parent)
    raise UserError(
        f"{message} To download it from the Hugging Face Hub, write {HUB_PREFIX}{name}, or run `hf download {name}`."
    )
