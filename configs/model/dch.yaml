# Deep Cauchy hashing on the pooled features.
defaults:
  - hashing
  - _self_

name: dch

loss:
  _target_: retrieval.models.losses.pairwise.DCH
  gamma: 5.0
  quantisation_weight: 0.1
