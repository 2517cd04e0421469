# Vaswani et al. (2017), at a size that a CPU trains in minutes, with rotary positions (Su et al., 2021).
model:
  dim: 256
  encoder:
    type: transformer
    layers: 3
    feed_forward_dim: 512
    positions: rotary
  decoder:
    type: transformer
    layers: 2
    feed_forward_dim: 512
    positions: rotary
