# The `transformer` preset with Marian's architecture, which `nmt-convert --to transformers` can write.
extends: transformer
model:
  encoder:
    norm: post
    positions: sinusoidal
  decoder:
    norm: post
    positions: sinusoidal
training:
  learning_rate: 0.002  # post-norm converges more slowly at 0.004
