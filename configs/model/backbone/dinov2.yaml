architecture: vit_small_patch14_dinov2.lvd142m
side: 224
pretrained: true
precision: auto  # bfloat16 where the hardware has it, else float32
