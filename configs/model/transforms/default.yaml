_target_: retrieval.data.augment.augment
crop: 0.15
flip: true
relight: 0.25
