#!/usr/bin/env bash
# Measure alignment error rates for one language pair. Requires `pip install eflomal fugashi unidic-lite`.
#   benchmarks/alignment/run.sh {enfr|jaen} DATA OUTPUT
set -euo pipefail
pair="$1" data="$2" output="$3/$1" script_directory="$(dirname "$0")"
steps=$([ "$pair" = enfr ] && echo 4500 || echo 5000)

python "$script_directory/prepare.py" "$pair" "$data" "$output"
eflomal-align -s "$output/train.source" -t "$output/train.target" -f "$output/eflomal.forward" -r "$output/eflomal.reverse"
nmt-train transformer data.source_lang=source data.target_lang=target data.train="$output/both" data.cleaning=none \
  training.steps="$steps" output="$output/model"
nmt-align "$output/model" --learn --source "$output/train.source" --target "$output/train.target"
python "$script_directory/measure.py" "$output/model" "$output" "$data/align-gold/$pair.gold"
