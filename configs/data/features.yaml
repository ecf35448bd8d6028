# Ready-made vectors, for a whole-image model.
_target_: retrieval.data.features.load_features
root: ???  # an .npz file; docs/extending.md names its arrays
