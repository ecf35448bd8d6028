# The hybrid proxy-pair loss on the pooled features.
defaults:
  - hashing
  - _self_

name: hyp2

loss:
  _target_: retrieval.models.losses.baselines.HyP2
  margin: 0.15
  pair_weight: 0.5
