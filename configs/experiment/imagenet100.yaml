# @package _global_
# Score it with: python evaluate.py data=imagenet100 data.root=FOLDER trained=RUN
defaults:
  - plain
  - override /data: imagenet100

output: runs/imagenet100-${model.name}
