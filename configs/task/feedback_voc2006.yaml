# @package _global_
# The experiment of Gorisse, Cord and Precioso: all 5,304 images of VOC2006, with their descriptor as it is.
# Their radius of 16 is in units that the paper does not give, so the pool takes 100 neighbours a positive.
defaults:
  - feedback@task
  - override /data: voc2006
  - _self_

task:
  features: descriptor
  images: all
  groups: null
  seeds: 10
  over_all: true  # their score: the area under the precision-recall curve, up to rank 500
  methods: [paper_raw, exhaustive_raw, default]
  protocols: [paper]
