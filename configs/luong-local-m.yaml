# Luong et al. (2015): attention in a window around the target position.
extends: luong-global
model:
  decoder:
    attention:
      window: {type: local-m, half_width: 10}
