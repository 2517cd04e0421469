#!/usr/bin/env bash
# Train the reference models of docs/benchmarks.md. Use an idle machine. Repeat the command to resume.
#   benchmarks/train_reference_models.sh CORPORA OUTPUT [NAME ...]
# CORPORA contains the directories multi30k, tatoeba-zh-en and kyoto-ja-en. NAME selects runs (default: all).
set -euo pipefail
corpora="$1" output="$2"
shift 2
selected_names=" $* "

train_model() {
  local name="$1" thread_count="$2"
  shift 2
  [[ "$selected_names" == "  " || "$selected_names" == *" $name "* ]] || return 0
  [ -e "$output/$name/result.json" ] || OMP_NUM_THREADS="$thread_count" nmt-train "$@" output="$output/$name"
}

en_de="$corpora/multi30k" zh_en="$corpora/tatoeba-zh-en" ja_en="$corpora/kyoto-ja-en"
multi30k_without_test=(data.source_lang=en data.target_lang=de data.train="$en_de/train" data.valid="$en_de/val")
multi30k=("${multi30k_without_test[@]}" data.test="$en_de/test2016")

train_model transformer-en-de 2 transformer "${multi30k[@]}" training.steps=4280
train_model transformer-en-de-long 1 transformer "${multi30k[@]}" training.epochs=40
train_model transformer-to-35 2 transformer "${multi30k_without_test[@]}" training.steps=540 training.validations=1 \
  training.average=0 model.dropout=0 training.learning_rate=0.007 training.adam_factor=1.5 training.decay=0.8
for preset in luong-global bahdanau; do
  train_model "$preset-en-de" 1 "$preset" "${multi30k[@]}" training.minutes=7
done
train_model transformer-zh-en 1 transformer data.source_lang=zh data.target_lang=en 'data.columns=[2,1]' \
  data.train="$zh_en/train.tsv.gz" data.valid="$zh_en/valid.tsv" data.test="$zh_en/test.tsv" training.minutes=10
train_model transformer-ja-en 1 transformer data.source_lang=ja data.target_lang=en \
  data.train="$ja_en/train" data.valid="$ja_en/dev" data.test="$ja_en/test" training.minutes=24
