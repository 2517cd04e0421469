#!/usr/bin/env bash
# Install the package, then run the linters, the type checker and the tests. Arguments are passed to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh "[dev]"
python scripts/compile_kernels.py  # otherwise every pytest worker compiles the kernels

ruff check .
ruff format --check .
mypy
lint-imports
pytest --quiet --numprocesses auto "$@"
