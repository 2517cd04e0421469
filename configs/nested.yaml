# Ji et al. (2017): attention over words, then over their characters. For spelling and grammar correction.
model:
  dim: 128
  encoder:
    type: nested
    base:
      type: transformer
      layers: 2
      feed_forward_dim: 256
      positions: sinusoidal
  decoder:
    type: transformer
    layers: 2
    feed_forward_dim: 256
    positions: sinusoidal
    attention:
      window: nested
training:
  learning_rate: 0.007
