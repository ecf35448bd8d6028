# Central similarity quantisation on the pooled features.
defaults:
  - base
  - _self_

name: csq

head:
  kind: hashing
  width: 512
  dropout: 0.3
  objective: csq
  options:
    quantisation_weight: 1.0e-4
