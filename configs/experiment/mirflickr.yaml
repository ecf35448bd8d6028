# @package _global_
# Score it with: python evaluate.py data=mirflickr data.root=FOLDER trained=RUN
defaults:
  - plain
  - override /data: mirflickr
  - override /model/optimizer: adam
  - override /model/schedule: steps
  - override /model/transforms: flip_crop

output: runs/mirflickr-${model.name}
