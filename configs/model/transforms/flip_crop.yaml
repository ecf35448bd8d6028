# That of most hashing papers: 224 pixels out of 256, and a flip.
_target_: retrieval.data.augment.augment
crop: 0.125
fixed_size: true
flip: true
relight: 0
