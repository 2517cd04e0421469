# Miculicich et al. (2018): a Transformer whose encoder attends to the preceding sentences, at word and sentence level.
model:
  dim: 256
  encoder:
    type: hierarchical
    sentences: 3
    base:
      type: transformer
      layers: 3
      feed_forward_dim: 512
      positions: rotary
  decoder:
    type: transformer
    layers: 2
    feed_forward_dim: 512
    positions: rotary
