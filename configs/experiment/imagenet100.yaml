# @package _global_
# Score it with: python evaluate.py data=imagenet100 data.root=FOLDER trained=RUN
defaults:
  - plain
  - override /data: imagenet100
  - override /model/optimizer: adam
  - override /model/schedule: steps
  - override /model/transforms: flip_crop

output: runs/imagenet100-${model.name}
