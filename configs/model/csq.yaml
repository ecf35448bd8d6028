# Central similarity quantisation on the pooled features.
defaults:
  - hashing
  - _self_

name: csq

loss:
  _target_: retrieval.models.losses.baselines.CSQ
  quantisation_weight: 1.0e-4
