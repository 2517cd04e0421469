# Gehring et al. (2017): gated convolutions, with attention in every decoder layer.
model:
  dim: 256
  encoder:
    type: convolutional
    layers: 4
    kernel: 3
  decoder:
    type: convolutional
    layers: 3
    kernel: 3
    attention:
      score: dot
