# The ablation of Luong et al. (2015), table 1, with its unidirectional encoder and reversed source.
extends: luong-global
model.encoder: {bidirectional: false, reverse_source: true}
model.decoder:
  - {attention: none, input_feeding: false}
  - {attention.score: location, input_feeding: false}
  - {attention.score: location}
  - {attention.score: general}
  - {attention.window: local-p}
