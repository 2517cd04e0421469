# Luong et al. (2015): attention in a window around a predicted position, with Gaussian weighting.
extends: luong-global
model:
  decoder:
    attention:
      window: {type: local-p, half_width: 10}
