# Xu et al. (2015): an LSTM that attends to a grid of image features. A source line is the path of an image.
model:
  dim: 128
  encoder:
    type: image
    size: 64
    grid: 8
  decoder:
    type: bahdanau
    cell: lstm
    attention:
      score: additive
search:
  max_length_ratio: 0
  max_length_margin: 60
