defaults:
  - base
  - _self_

name: default
use_boxes: true

proposals:
  method: learned  # learned, heuristic or grid
  n: 48

head:
  kind: regions
  cell_width: 192
  outline_width: 32
  region_width: 128
  appearance_width: 64
  dropout: 0.5
  region_share: 0.5  # of a class's local logit; the rest comes from the cells
  scene_width: 512
  scene_dropout: 0.3
  scene_share: 0.3  # of a class's final logit; the rest is the local one
  fusion: true  # false: each class takes its best proposal alone
  semantic_steps: 1200
  triplet_steps: 200

fit:
  usual_epochs: 9
  batch_size: 32
  final_epochs: 3
