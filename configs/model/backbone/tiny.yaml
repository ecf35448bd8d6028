architecture: test_convnext  # untrained, for tests
side: 96
pretrained: false
precision: float32
arguments: {}  # for timm.create_model
