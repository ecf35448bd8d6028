# @package _global_
# Score it with: python evaluate.py data=nuswide21 data.root=FOLDER trained=RUN
defaults:
  - plain
  - override /data: nuswide21

output: runs/nuswide21-${model.name}
