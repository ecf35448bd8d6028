# Deep supervised hashing on the pooled features.
defaults:
  - hashing
  - _self_

name: dsh

loss:
  _target_: retrieval.models.losses.pairwise.DSH
  margin: 2.0
  quantisation_weight: 0.001
