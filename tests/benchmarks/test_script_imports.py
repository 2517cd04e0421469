"""Tests that the scripts, examples and benchmarks import only names that exist."""

import ast
import os
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCRIPT_PATHS = sorted(path for name in ("benchmarks", "examples", "scripts") for path in (ROOT / name).rglob("*.py"))
PROJECT_PACKAGES = {"nmt", "baselines", "benchmarks"}
OPTIONAL_PACKAGES = {"ctranslate2", "eole", "joeynmt", "sacremoses", "sklearn", "sockeye", "transformers"}


@pytest.mark.parametrize("path", SCRIPT_PATHS, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_script_imports_resolve(path, monkeypatch):
    monkeypatch.syspath_prepend(path.parent if path.parent.name in ("examples", "alignment") else ROOT)
    monkeypatch.setattr(os, "environ", os.environ.copy())  # scripts may set variables
    for node in ast.walk(ast.parse(path.read_bytes())):  # includes function-local imports
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] in PROJECT_PACKAGES:
            exec(compile(ast.Module([node], []), path, "exec"), {})
    try:
        runpy.run_path(path)
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL_PACKAGES:
            raise
