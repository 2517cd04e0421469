# The sinusoidal position encodings of Vaswani et al. (2017).
extends: transformer
model.encoder.positions: sinusoidal
model.decoder.positions: sinusoidal
