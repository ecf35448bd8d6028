# Deep pairwise-supervised hashing on the pooled features.
defaults:
  - hashing
  - _self_

name: dpsh

loss:
  _target_: retrieval.models.losses.pairwise.DPSH
  quantisation_weight: 0.1
