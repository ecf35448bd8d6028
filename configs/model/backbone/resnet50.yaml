architecture: resnet50.a1_in1k
side: 224
pretrained: true
precision: auto  # bfloat16 where the hardware has it, else float32
