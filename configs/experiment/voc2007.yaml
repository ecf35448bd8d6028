# @package _global_
# The published protocol: VOC2007 trainval for training and as the database, test as queries, backbone fine-tuned.
# It wants a GPU. Score it with: python evaluate.py data=voc2007 trained=runs/voc2007
defaults:
  - override /data: voc2007

output: runs/voc2007
workers: 8
model:
  finetune: true
  fit:
    epochs: 12
    learning_rate: 1.0e-3
