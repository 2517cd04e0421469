import os

import numpy as np
import pytest
from PIL import Image

from nmt.errors import UserError
from nmt.inputs import CharacterInput, DocumentInput, ImageInput, QuestionAnsweringInput
from nmt.inputs.encoder_input import truncate_input
from nmt.inputs.image_backbone import load_image_backbone
from nmt.tokenization import SentencePieceTokenizer, TokenizerConfig
from tests.network import forbid_network  # noqa: F401 (a fixture)

STORY = "Mary went home. Dr. Lee waved. Where is Mary?"


@pytest.fixture(scope="module")
def tokenizer():
    return SentencePieceTokenizer.train([STORY] * 5, TokenizerConfig())


def test_line_is_split_into_story_and_question(tokenizer):
    with_story, without_story, blank = QuestionAnsweringInput(5).encode_texts([STORY, "Why?", " "], tokenizer, "en")
    assert list(map(tokenizer.decode, [*with_story.context, with_story.token_ids])) == [
        "Mary went home.",
        "Dr. Lee waved.",
        "Where is Mary?",
    ]
    assert (without_story.context, blank.context, blank.token_ids) == ([], [], [])
    assert QuestionAnsweringInput(1).encode_texts([STORY], tokenizer, "en")[0].context == with_story.context[1:]


def test_document_groups_are_sentence_indices(tokenizer):
    (source,) = DocumentInput().encode_texts([STORY], tokenizer, "en")
    second_sentence = [token_id for token_id, group in zip(source.token_ids, source.groups, strict=True) if group == 1]
    assert (tokenizer.decode(source.token_ids), tokenizer.decode(second_sentence)) == (STORY, "Dr. Lee waved.")


def test_words_are_decoded_from_byte_fallback_tokens(tokenizer):
    (source,) = CharacterInput().encode_texts(["  Mray 猫é\twaved."], tokenizer, "en")
    assert source.words == ["Mray", "猫é", "waved."]
    assert truncate_input(source, source.groups.index(1) + 1).words == ["Mray", "猫é"]


def load_array(path, input_type):
    return input_type.encode_texts([f" {path} "], None, "")[0].load_array()


@pytest.mark.parametrize("variant", ["L", "P", "RGBA", "CMYK", "16 bits", "rotated"])
def test_pixels_are_independent_of_image_mode_and_orientation(tmp_path, variant):
    gray = np.array([[0, 255, 255, 255]] * 2 + [[0, 0, 0, 255]] * 2, np.uint8)
    image, path, exif = Image.fromarray(gray), tmp_path / ("a.tif" if variant == "CMYK" else "ä b.PNG"), Image.Exif()
    if variant == "RGBA":
        image = Image.fromarray(np.dstack([0 * gray] * 3 + [255 - gray]))
    elif variant == "16 bits":
        image = Image.fromarray(gray.astype(np.uint16) * 256 + 255)
    elif variant == "rotated":
        image, exif[0x0112] = image.rotate(90), 6
    else:
        image = image.convert(variant)
    image.save(path, exif=exif)
    assert (load_array(path, ImageInput(4, 2)) == gray[..., None]).all()


def test_modified_image_is_reloaded(tmp_path):
    for mtime, color in enumerate([(255, 0, 0), (0, 0, 255)]):
        Image.new("RGB", (9, 3), color).save(tmp_path / "a.png")
        os.utime(tmp_path / "a.png", (mtime, mtime))
        assert (load_array(tmp_path / "a.png", ImageInput(4, 2)) == color).all()


@pytest.mark.parametrize(
    "reshape", [lambda x: x, lambda x: x.reshape(16, 3), lambda x: x.transpose(2, 0, 1)[None].astype(">f8")]
)
def test_feature_grid_is_pooled_from_each_supported_shape(tmp_path, reshape):
    grid = np.random.default_rng(0).random((4, 4, 3), np.float32)
    np.save(tmp_path / "a.npy", reshape(grid))
    expected = grid.reshape(2, 2, 2, 2, 3).mean(axis=(1, 3))
    np.testing.assert_allclose(load_array(tmp_path / "a.npy", ImageInput(4, 2, features=3)), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "content", "features", "message"),
    [
        ("a.png", None, None, "there is no file"),
        ("a.png", b"not an image", None, "a.png as an image"),
        ("a.png", b"", 3, "is not a .npy file"),
        ("a.npy", np.ones((2, 2, 3)), None, "this model reads pixels"),
        ("a.npy", b"", 3, "a.npy as an array"),
        ("a.npy", np.array([{}]), 3, "a.npy as an array"),
        ("a.npy", np.ones((2, 2, 4)), 3, r"shape \(2, 2, 4\)"),
        ("a.npy", np.ones((0, 3)), 3, r"shape \(0, 3\)"),
        ("a.npy", np.full((2, 2, 3), np.nan), 3, "NaN or infinite"),
    ],
)
def test_invalid_file_is_rejected(tmp_path, name, content, features, message):
    if isinstance(content, bytes):
        (tmp_path / name).write_bytes(content)
    elif content is not None:
        np.save(tmp_path / name, content)
    with pytest.raises(UserError, match=message):
        load_array(tmp_path / name, ImageInput(4, 2, features))


@pytest.mark.usefixtures("forbid_network")
def test_features_equal_output_of_pretrained_network(tmp_path):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[6], depths=[1], layer_type="basic")
    (network := transformers.ResNetModel(config).eval()).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": [0.1, 0.2, 0.3], "image_std": [1, 2, 4]}')
    pixels = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    normalized = torch.tensor((pixels / 255 - [0.1, 0.2, 0.3]) / [1, 2, 4]).float().permute(2, 0, 1)
    expected = network(normalized[None]).last_hidden_state[0].permute(1, 2, 0).detach()
    np.testing.assert_allclose(load_array(tmp_path / "a.png", ImageInput(8, 2, 6, str(tmp_path))), expected, atol=1e-5)
    with pytest.raises(UserError, match="outputs 6 features"):
        load_array(tmp_path / "a.png", ImageInput(8, 2, 7, str(tmp_path)))


@pytest.mark.usefixtures("forbid_network")
def test_a_bare_network_name_is_read_only_from_the_local_cache(tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UserError, match=r"owner/cached is not a directory.* write hf:owner/cached"):
        load_image_backbone("owner/cached")
    repository, commit = tmp_path / "models--owner--cached", "a" * 40
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[6], depths=[1], layer_type="basic")
    transformers.ResNetModel(config).save_pretrained(repository / "snapshots" / commit)
    (repository / "snapshots" / commit / "preprocessor_config.json").write_text("{}")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    assert load_image_backbone("owner/cached")(np.zeros((8, 8, 3), np.uint8)).shape == (2, 2, 6)


@pytest.mark.usefixtures("forbid_network")
def test_an_explicit_network_name_may_be_downloaded(monkeypatch):
    def report_request(name, local_files_only, **options):
        raise OSError(f"requested {name} with local_files_only={local_files_only}")

    monkeypatch.setattr(pytest.importorskip("transformers").AutoModel, "from_pretrained", report_request)
    with pytest.raises(UserError, match="requested owner/remote with local_files_only=False"):
        load_image_backbone("hf:owner/remote")
