# The base model of Vaswani et al. (2017), for a GPU and millions of sentence pairs.
extends: transformer
model:
  dim: 512
  encoder:
    layers: 6
    feed_forward_dim: 2048
    positions: sinusoidal
    self_attention: {heads: 8}
  decoder:
    layers: 6
    feed_forward_dim: 2048
    positions: sinusoidal
    self_attention: {heads: 8}
    attention: {heads: 8}
training:
  batch_tokens: 16384
  learning_rate: 0.002
