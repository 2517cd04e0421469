extends: transformer.yaml
model.decoder.attention.kv_heads: 1
model.decoder.self_attention.kv_heads: 1
