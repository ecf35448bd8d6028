# @package _global_
# Score it with: python evaluate.py data=cifar10 data.root=FOLDER trained=RUN
defaults:
  - plain
  - override /data: cifar10
  - override /model/optimizer: adam
  - override /model/schedule: steps
  - override /model/transforms: none

output: runs/cifar10-${model.name}
