# GreedyHash on the pooled features.
defaults:
  - hashing
  - _self_

name: greedyhash

loss:
  _target_: retrieval.models.losses.baselines.GreedyHash
  quantisation_weight: 0.1
