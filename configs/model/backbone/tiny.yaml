architecture: test_convnext  # untrained, for tests
side: 96
pretrained: false
precision: float32
