# @package _global_
# The published protocol: VOC2012 train for training and as the database, val as queries, backbone fine-tuned.
# It wants a GPU. Score it with: python evaluate.py data=voc2012 trained=runs/voc2012
defaults:
  - override /data: voc2012

output: runs/voc2012
workers: 8
model:
  finetune: true
  fit:
    epochs: 12
    learning_rate: 1.0e-3
