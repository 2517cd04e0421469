# Bahdanau et al. (2015): the previous decoder state is the query, and the context is input to the next step.
model:
  dim: 256
  encoder:
    type: recurrent
    cell: gru
    dim: 512
    bidirectional: true
  decoder:
    type: bahdanau
    cell: gru
    dim: 512
    attention:
      score: additive
