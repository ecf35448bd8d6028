architecture: convnext_tiny.fb_in22k_ft_in1k
side: 224
pretrained: true
precision: auto  # bfloat16 where the hardware has it, else float32
