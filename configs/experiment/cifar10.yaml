# @package _global_
# Score it with: python evaluate.py data=cifar10 data.root=FOLDER trained=RUN
defaults:
  - plain
  - override /data: cifar10
  - override /model/transforms: none

output: runs/cifar10-${model.name}
