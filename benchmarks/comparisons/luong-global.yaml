# Three seeds, to estimate the variance between runs.
extends: luong-global
seed: [1, 2, 3]
