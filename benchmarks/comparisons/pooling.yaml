# bahdanau with attention over eight pooled slots instead of the source positions.
extends: bahdanau
model.pooling.slots: 8
