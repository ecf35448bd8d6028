# OrthoHash on the pooled features.
defaults:
  - hashing
  - _self_

name: orthohash

loss:
  _target_: retrieval.models.losses.baselines.OrthoHash
  scale: 8.0
  margin: 0.2

head:
  dropout: 0.5
  batch_norm: true

fit:
  usual_epochs: 40
