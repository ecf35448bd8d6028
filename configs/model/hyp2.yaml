# HyP2 on the pooled features.
defaults:
  - base
  - _self_

name: hyp2

head:
  kind: hashing
  width: 512
  dropout: 0.3
  objective: hyp2
  options:
    margin: 0.15
    pair_weight: 0.5
