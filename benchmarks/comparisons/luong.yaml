# luong-global with each score function, window type and multi-head or multi-hop variant.
extends: luong-global
model.decoder.attention:
  - {score: dot}
  - {score: scaled-dot}
  - {score: concat}
  - {score: location}
  - {score: cosine}
  - {score: tensor}
  - {score: per-feature}
  - {window: hard}
  - {window: attention-over-attention}
  - {heads: 4}
  - {hops: 2}
  - {hops: 2, hop_update: gated}
