# HashNet on the pooled features.
defaults:
  - hashing
  - _self_

name: hashnet

loss:
  _target_: retrieval.models.losses.pairwise.HashNet
  scale: 10.0
  stage: 4
