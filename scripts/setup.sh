# Sourced by the other scripts: installs into .venv if it is missing or outdated, and activates it.
# The first argument names the extras to install, as in "[dev]". PYTHON names the interpreter.
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
python_version="$(cat "$root/.python-version")"

# Python caches the bytecode of each module on its first import. That is several times less work than uv's
# --compile-bytecode, which compiles every installed module.
unset PYTHONDONTWRITEBYTECODE

run_uv() {
  local PATH="$PATH:$root/.uv/bin"
  command -v uv >/dev/null || "${PYTHON:-python3}" -m pip install --quiet --target "$root/.uv" uv
  uv --quiet "$@"
}

stamp="$root/.venv/installed${1:-}"
if [ ! "$stamp" -nt "$root/pyproject.toml" ]; then
  echo "Installing into $root/.venv" >&2
  [ -e "$root/.venv" ] || run_uv venv --seed --python "${PYTHON:-$python_version}" "$root/.venv"
  if ! "$root/.venv/bin/python" -c "import sys; sys.exit(sys.version_info < (${python_version/./, }))"; then
    echo "$root/.venv needs Python $python_version or later. Delete it, and run this command again." >&2
    exit 1
  fi
  run_uv pip install --python "$root/.venv" --editable "$root${1:-}"
  touch "$stamp"
fi
export PATH="$root/.venv/bin:$PATH"
