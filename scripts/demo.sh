#!/usr/bin/env bash
# Install the package, translate with a pretrained model, and train on the bundled sample corpus. Both plot a heatmap.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh ""
python scripts/compile_kernels.py bahdanau  # in parallel, and excluded from training.minutes

model=hf:google-t5/t5-small
export HF_HUB_ETAG_TIMEOUT=30  # seconds per metadata request, so that a stalled connection does not block the demo
heatmap_directory=runs/demo-pretrained
sentence="The meeting was moved to Friday."
printf '\n1. Translate with the pretrained model %s\n\n%s\n' $model "$sentence"
if nmt-translate $model --source-lang en --target-lang de --heatmaps $heatmap_directory <<<"$sentence"; then
  echo "Heatmap: $heatmap_directory/0001.png"
else
  echo "Skipped because of the error above. The first use of $model needs a network connection." >&2
fi

printf '\n2. Train a model from scratch on the bundled sample corpus\n\n'
# A dedicated output directory, since each demo overwrites the previous one.
output=runs/demo-sample
nmt-train bahdanau training.minutes=0.6 training.batch_tokens=1024 output=$output --overwrite
sentence="$(sed -n 3p data/test.en)"
printf '\n%s\n' "$sentence"
nmt-translate $output --heatmaps $output/heatmaps <<<"$sentence"
echo "Heatmap: $output/heatmaps/0001.png"
