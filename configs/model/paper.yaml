# The review's method as written: labels only, a softmax over classes, and a fixed threshold.
defaults:
  - base
  - _self_

name: paper
shorter_bits: []

proposals:
  method: heuristic
  n: 100

head:
  kind: paper
  channels: 32
  levels: [1, 2, 3, 4]
  threshold: 0.2
  dropout: 0.1

fit:
  usual_epochs: 24
  batch_size: 32
  learning_rate: 1.0e-3
  hold_out: 0.0
