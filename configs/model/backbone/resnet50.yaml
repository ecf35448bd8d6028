architecture: resnet50.a1_in1k
side: 224
pretrained: true
precision: auto  # the quickest that suits the machine; or bfloat16, or float32
arguments: {}  # for timm.create_model
