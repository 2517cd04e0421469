from nmt.inputs import DocumentContextTracker, SourceText


def test_context_is_limited_and_ends_at_a_blank_line():
    tracker = DocumentContextTracker(2)
    contexts = [tracker.follow(line).context for line in ["a", "b", "c", "d", " ", "e"]]
    assert contexts == [(), ("a",), ("a", "b"), ("b", "c"), ("c", "d"), ()]


def test_explicit_context_is_preserved():
    tracker, source = DocumentContextTracker(2), SourceText("b", ("x",))
    sources = [tracker.follow(line) for line in ["a", source, "c"]]
    assert sources[1:] == [source, SourceText("c", ("a", "b"))]


def test_tracker_without_context_lines_returns_only_the_text():
    tracker = DocumentContextTracker(0)
    assert [tracker.follow(line) for line in "ab"] == [SourceText("a"), SourceText("b")]
