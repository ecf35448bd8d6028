_target_: retrieval.data.augment.augment
crop: 0
flip: false
relight: 0
