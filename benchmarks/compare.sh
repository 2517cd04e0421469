#!/usr/bin/env bash
# Run the model comparisons of the manual. Repeat a command to resume it.
#   benchmarks/compare.sh {mechanisms|length} MULTI30K OUTPUT [KEY=VALUE | --jobs N]...
set -euo pipefail
comparison="$1" corpus="$2" output="$3/$1" script_directory="$(dirname "$0")"
shift 3
overrides=(data.source_lang=en data.target_lang=de training.steps=300 training.validations=2 training.average=0 output="$output")
overrides+=(model.dropout=0.2 training.adam_factor=1)  # the same hyperparameters for every mechanism
multi30k=(data.train="$corpus/train" data.valid="$corpus/val" data.test="$corpus/test2016")
transformer_configs=("$script_directory"/comparisons/{transformer,grouped-query,multi-query}.yaml)

case "$comparison" in
  mechanisms)
    nmt-compare rnn bahdanau "$script_directory"/comparisons/{pooling,luong-global,lstmn}.yaml luong-local-m luong-local-p \
      "$script_directory"/comparisons/{luong,ladder}.yaml convs2s "${transformer_configs[@]}" "${overrides[@]}" "${multi30k[@]}" "$@"
    ;;
  length)
    joined_corpus="$output/corpus"
    python "$script_directory/join_lines.py" "$corpus"/train.{en,de}* "$joined_corpus"/train.{en,de} --passes 3
    python "$script_directory/join_lines.py" "$corpus"/val.{en,de} "$joined_corpus"/val.{en,de}
    python "$script_directory/join_lines.py" "$corpus"/test2016.{en,de} "$joined_corpus"/test.{en,de} --passes 2
    nmt-compare rnn bahdanau "${overrides[@]}" training.steps=600 search.split_sentences=false \
      data.train="$joined_corpus/train" data.valid="$joined_corpus/val" data.test="$joined_corpus/test" "$@"
    ;;
  *)
    echo "The first argument must be mechanisms or length, but is '$comparison'." >&2
    exit 2
    ;;
esac
