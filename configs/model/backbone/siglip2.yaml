architecture: vit_base_patch16_siglip_224.v2_webli
side: 224
pretrained: true
precision: auto  # the quickest that suits the machine; or bfloat16, or float32
arguments: {}  # for timm.create_model
