# Iterative quantisation of the pooled features. Only its class probabilities use labels.
defaults:
  - base
  - _self_

name: itq

head:
  kind: itq
  width: 512
  dropout: 0.3
