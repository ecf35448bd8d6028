# Deep supervised hashing with triplet labels on the pooled features.
defaults:
  - hashing
  - _self_

name: dtsh

loss:
  _target_: retrieval.models.losses.pairwise.DTSH
  margin: 0.1
  quantisation_weight: 1.0
