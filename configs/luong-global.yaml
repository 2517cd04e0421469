# Luong et al. (2015): the current decoder state attends to all source positions.
model:
  dim: 256
  encoder:
    type: recurrent
    cell: lstm
    layers: 2
    bidirectional: true
  decoder:
    type: luong
    cell: lstm
    layers: 2
    input_feeding: true
    attention:
      score: general
      window: global
