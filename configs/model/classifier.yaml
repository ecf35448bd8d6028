# A whole-image classifier, given the default model's semantic coder and ranking.
defaults:
  - base
  - _self_

name: classifier

head:
  kind: classifier
  width: 512
  dropout: 0.5
  semantic_steps: 1200
