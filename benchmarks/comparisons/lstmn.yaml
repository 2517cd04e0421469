# luong-global with LSTMN cells, which attend to their previous states.
extends: luong-global
model.encoder.cell: lstmn
model.decoder.cell: lstmn
