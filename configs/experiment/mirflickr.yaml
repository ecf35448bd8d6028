# @package _global_
# Score it with: python evaluate.py data=mirflickr data.root=FOLDER trained=RUN
defaults:
  - plain
  - override /data: mirflickr

output: runs/mirflickr-${model.name}
