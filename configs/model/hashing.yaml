# A perceptron on the pooled features, for any loss. See docs/extending.md.
defaults:
  - base
  - _self_

name: hashing

head:
  kind: hashing
  width: 512
  dropout: 0.3
  batch_norm: false  # on the codes
  linear: false  # one linear layer in place of the perceptron

loss:
  _target_: ???
