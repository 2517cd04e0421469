# Sukhbaatar et al. (2015): a question (the last sentence of a line) attends to the preceding ones in three hops.
model:
  dim: 32
  dropout: 0
  encoder:
    type: memory
    hops: 3
  decoder:
    type: luong
    cell: gru
    input_feeding: false
    attention:
      score: dot
training:
  metric: exact_match
  epochs: 60
  batch_tokens: 64
  label_smoothing: 0
  weight_decay: 0.5
  patience: none
