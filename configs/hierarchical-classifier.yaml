# Yang et al. (2016): attention over the words of each sentence, then over the sentences. Each line is a document.
model:
  dim: 96
  encoder:
    type: document
    base:
      type: recurrent
      cell: gru
  decoder:
    type: bahdanau
    attention:
      score: additive
training:
  metric: exact_match
  r_drop: 0
  batch_tokens: 4096
