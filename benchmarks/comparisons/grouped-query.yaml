extends: transformer.yaml
model.decoder.attention.kv_heads: 2
model.decoder.self_attention.kv_heads: 2
