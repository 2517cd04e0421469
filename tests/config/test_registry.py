import os

import pytest

from nmt.attention import SCORES, Score
from nmt.config.plugins import execute_plugins, get_plugin_sources, load_plugins
from nmt.errors import UserError


@pytest.fixture(autouse=True)
def isolate_score_registry(monkeypatch):
    monkeypatch.setattr(SCORES, "_components", dict(SCORES._components))


def test_a_plugin_component_is_replaceable_but_a_built_in_one_is_not():
    for _ in range(2):  # like a notebook cell that is executed twice
        component = SCORES.register("custom")(type("Custom", (Score,), {}))
    assert SCORES["custom"] is component
    with pytest.raises(UserError, match="'dot' is built in"):
        SCORES.register("dot")(component)


def test_options_without_a_base_class_are_rejected():
    with pytest.raises(UserError, match=r"class Options\(Score.Options\)"):
        SCORES.register("custom")(type("Custom", (Score,), {"Options": type("Options", (), {})}))


def test_load_plugins_accepts_a_single_path(tmp_path):
    (tmp_path / "custom.py").write_text(
        "from nmt.attention import *\nSCORES.register('custom')(type('M', (Score,), {}))"
    )
    load_plugins(str(tmp_path / "custom.py"))
    assert "custom" in SCORES


def write_plugin(path, scale, names=("custom",)):
    lines = [f"SCORES.register({name!r})(type('Custom', (Score,), {{'scale': {scale}}}))" for name in names]
    path.write_text("\n".join(["from nmt.attention import SCORES, Score", *lines]))
    os.utime(path, (0, 0))  # an edit is detected even if the size and modification time stay equal
    return path


def test_get_plugin_path_returns_the_registering_file(tmp_path):
    load_plugins(write_plugin(tmp_path / "custom.py", 1))
    assert SCORES.get_plugin_path("custom") == tmp_path / "custom.py"
    assert SCORES.get_plugin_path("dot") is None


def test_an_unchanged_plugin_is_executed_once(tmp_path):
    load_plugins(write_plugin(tmp_path / "custom.py", 1))
    component = SCORES["custom"]
    load_plugins(tmp_path / "custom.py")
    assert SCORES["custom"] is component


def test_an_edited_plugin_replaces_and_removes_its_registrations(tmp_path):
    load_plugins(write_plugin(tmp_path / "custom.py", 1, ["custom", "old"]))
    load_plugins(write_plugin(tmp_path / "custom.py", 2, ["custom", "new"]))
    assert SCORES["custom"].scale == 2
    assert "new" in SCORES and "old" not in SCORES


def test_an_overridden_plugin_is_executed_again(tmp_path):
    paths = [write_plugin(tmp_path / f"plugin{scale}.py", scale) for scale in range(2)]
    for scale in (0, 1, 0):
        load_plugins(paths[scale])
        assert SCORES["custom"].scale == scale


def test_a_subclass_in_a_later_plugin_inherits_the_edit(tmp_path):
    child = tmp_path / "child.py"
    child.write_text("from nmt.attention import SCORES\nSCORES.register('child')(type('C', (SCORES['custom'],), {}))")
    for scale in (1, 2):
        load_plugins([write_plugin(tmp_path / "custom.py", scale), child])
        assert SCORES["child"].scale == scale


def test_a_failed_reload_leaves_no_stale_component(tmp_path):
    load_plugins(path := write_plugin(tmp_path / "custom.py", 1))
    path.write_text(path.read_text() + "\n1 / 0")
    with pytest.raises(ZeroDivisionError):
        load_plugins(path)
    assert "custom" not in SCORES


def test_plugin_sources_are_the_executed_code(tmp_path):
    load_plugins(path := write_plugin(tmp_path / "custom.py", 1))
    expected = {path: path.read_bytes()}
    write_plugin(path, 2)
    assert get_plugin_sources([path]) == expected
    load_plugins(path)
    execute_plugins(expected)
    assert SCORES["custom"].scale == 1
