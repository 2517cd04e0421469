"""Hugging Face tokenizer directories of each pretrained family, built by transformers from a small vocabulary."""

import io
import json
import shutil

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from nmt.io.files import get_bundled_path

MODEL_TYPES = {"t5": "t5", "madlad": "t5", "m2m100": "m2m_100", "nllb": "m2m_100", "mbart50": "mbart", "bart": "bart"}
MADLAD_TAGS = ["<2de>", "<2en>", "<2fr>", "<2fr_CA>", "<2zh>", "<2zh_Hant>", "<2translate>"]
T5_LANGUAGES = {"de": "German", "fr": "French", "ro": "Romanian"}
_UNUSED_ROW_COUNT = 8


def read_sample_lines(line_count=300):
    """Return the first `line_count` lines of each side of the bundled corpus."""
    texts = [(get_bundled_path("data") / f"train.{lang}").read_text(encoding="utf-8") for lang in ("en", "de")]
    return [line for text in texts for line in text.splitlines()[:line_count]]


def build_tokenizer_directory(family, directory):
    """Write the tokenizer files of `family`, a key of `MODEL_TYPES`, to the new `directory`.

    `directory / "original"` gets the SentencePiece or BPE files alone, as some published models have them. Both get a
    `config.json` with the keys that concern the tokenizer. Return transformers' tokenizer and that config.
    """
    import transformers

    original = directory / "original"
    original.mkdir(parents=True)
    config = {"pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2}
    if family == "t5":
        _train_sentencepiece(original / "spiece.model", pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
        reference = transformers.T5Tokenizer.from_pretrained(original)
        tasks = {
            f"translation_en_to_{lang}": {"prefix": f"translate English to {name}: "}
            for lang, name in T5_LANGUAGES.items()
        }
        config = {"pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0, "task_specific_params": tasks}
    elif family == "madlad":
        processor = _train_sentencepiece(original / "spiece.model", user_defined_symbols=MADLAD_TAGS)
        (original / "tokenizer_config.json").write_text(json.dumps({"extra_ids": 0}))
        vocabulary = [(processor.id_to_piece(i), processor.get_score(i)) for i in range(len(processor))]
        reference = transformers.T5Tokenizer(vocabulary, pad_token="<s>", extra_ids=0)
        config["decoder_start_token_id"] = 0
    elif family == "m2m100":
        processor = _train_sentencepiece(original / "sentencepiece.bpe.model", model_type="bpe")
        pieces = ["<s>", "<pad>", "</s>", "<unk>", *sorted(map(processor.id_to_piece, range(3, len(processor))))]
        (original / "vocab.json").write_text(json.dumps({piece: i for i, piece in enumerate(pieces)}))
        reference = transformers.M2M100Tokenizer.from_pretrained(original)
    elif family == "nllb":
        _train_sentencepiece(original / "sentencepiece.bpe.model", model_type="bpe")
        tags = transformers.models.nllb.tokenization_nllb.FAIRSEQ_LANGUAGE_CODES
        reference = transformers.NllbTokenizer.from_pretrained(original, extra_special_tokens=tags)
    elif family == "mbart50":
        _train_sentencepiece(original / "sentencepiece.bpe.model")
        reference = transformers.MBart50Tokenizer.from_pretrained(original)
    else:
        _train_byte_level_bpe(original)
        reference = transformers.BartTokenizer.from_pretrained(original)
    reference.save_pretrained(directory)
    last_id = max([*reference.get_vocab().values(), *getattr(reference, "lang_code_to_id", {}).values()])
    config |= {"model_type": MODEL_TYPES[family], "vocab_size": last_id + 1 + _UNUSED_ROW_COUNT}
    (directory / "config.json").write_text(json.dumps(config))
    shutil.copy(directory / "config.json", original)
    return reference, config


def _train_sentencepiece(path, **options):
    lines = [*read_sample_lines(), *(f'translate English to {name}: "it\'s"' for name in T5_LANGUAGES.values())]
    options = {"vocab_size": 250, "character_coverage": 1.0, "num_threads": 1, "minloglevel": 2} | options
    SentencePieceTrainer.train(sentence_iterator=iter(lines), model_writer=(model := io.BytesIO()), **options)
    path.write_bytes(model.getvalue())
    return SentencePieceProcessor(model_proto=model.getvalue())


def _train_byte_level_bpe(directory):
    from tokenizers import ByteLevelBPETokenizer

    tokenizer = ByteLevelBPETokenizer()
    special_tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    lines = [*read_sample_lines(), *["日 旧 早 旬"] * 50]  # These share two of their three bytes, which become a token.
    tokenizer.train_from_iterator(lines, vocab_size=500, special_tokens=special_tokens, show_progress=False)
    tokenizer.save_model(str(directory))
