"""Checks of the built wheel's files, entry points and declared dependencies."""

import ast
import os
import subprocess
import sys
import zipfile
from importlib.metadata import Distribution, packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """Build the wheel, and return the directory into which it is extracted."""
    directory = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(directory.glob("*.whl"))) as wheel:
        wheel.extractall(directory / "site")
    return directory / "site"


@pytest.fixture(scope="module")
def distribution(site_directory):
    (metadata_directory,) = site_directory.glob("nmt-*.dist-info")
    return Distribution.at(metadata_directory)


def find_imported_packages(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module.partition(".")[0]


def test_wheel_contains_data_files_and_metadata(site_directory, distribution):
    assert (site_directory / "nmt/py.typed").is_file()
    assert (site_directory / "nmt/bundled/configs/schema.json").is_file()
    assert distribution.metadata["License-Expression"] == "MIT" and distribution.read_text("licenses/LICENSE")
    assert distribution.metadata["Requires-Python"] == f">={(ROOT / '.python-version').read_text().strip()}"


def test_every_imported_library_is_a_declared_dependency(site_directory, distribution):
    """The test environment has transitive and `dev` packages too, so running the wheel does not check this."""
    requirements = [Requirement(line) for line in distribution.requires]
    extras = set(distribution.metadata.get_all("Provides-Extra")) - {"dev"}
    declared = {
        canonicalize_name(requirement.name)
        for requirement in requirements
        if requirement.marker is None or any(requirement.marker.evaluate({"extra": extra}) for extra in extras)
    }
    provided = {
        name
        for name, distribution_names in packages_distributions().items()
        if declared & {*map(canonicalize_name, distribution_names)}
    }
    imported = {name for path in site_directory.rglob("*.py") for name in find_imported_packages(path)}
    transitively_pinned = {"llvmlite", "pydantic_core"}  # numba and pydantic each select their version
    assert imported - provided - transitively_pinned - sys.stdlib_module_names == {"nmt"}


def test_wheel_runs_comparison_outside_source_tree(site_directory, distribution, tmp_path):
    settings = {"model.dim": 16, "training.steps": 2, "search.max_length_ratio": 0}
    code = f"""
import nmt, nmt.io.files, pkgutil
assert all(callable(pkgutil.resolve_name(target)) for target in {[entry.value for entry in distribution.entry_points]})
nmt.compare(["transformer"], {settings})
print(nmt.__file__, nmt.io.files.get_bundled_path("data"), nmt.io.files.get_bundled_path("configs"), sep="\\n")
"""
    environment = os.environ | {"PYTHONPATH": str(site_directory)}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)
    assert [Path(line).is_relative_to(site_directory) for line in output.splitlines()] == [True] * 3
    assert (tmp_path / "runs/compare-en-de/comparison.html").is_file()
