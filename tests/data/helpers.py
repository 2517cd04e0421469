def list_pairs(corpus):
    """Return the `(source, target)` tuple of each example of `corpus`."""
    return [example.pair for example in corpus]


def set_block_size(monkeypatch, example_count):
    """Set `EXAMPLES_PER_BLOCK` to `example_count` in every module that writes blocks."""
    for module in ("spool", "tokenized_corpus", "preprocessing.example_features"):
        monkeypatch.setattr(f"nmt.data.{module}.EXAMPLES_PER_BLOCK", example_count)
