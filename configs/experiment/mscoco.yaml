# @package _global_
# Score it with: python evaluate.py data=mscoco data.root=FOLDER trained=RUN
defaults:
  - plain
  - override /data: mscoco
  - override /model/optimizer: adam
  - override /model/schedule: steps
  - override /model/transforms: flip_crop

output: runs/mscoco-${model.name}
