architecture: vit_small_patch14_dinov2.lvd142m
side: 224
pretrained: true
precision: auto  # the quickest that suits the machine; or bfloat16, or float32
arguments: {}  # for timm.create_model
