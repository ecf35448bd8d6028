# OrthoHash on the pooled features.
defaults:
  - base
  - _self_

name: orthohash

head:
  kind: hashing
  width: 512
  dropout: 0.5
  objective: orthohash
  options:
    scale: 8.0
    margin: 0.2

fit:
  epochs: 40
