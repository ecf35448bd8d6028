# @package _global_
# Score it with: python evaluate.py data=mscoco data.root=FOLDER trained=RUN
defaults:
  - plain
  - override /data: mscoco

output: runs/mscoco-${model.name}
