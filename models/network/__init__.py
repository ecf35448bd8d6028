"""Plain torch modules that know nothing of Lightning or Hydra."""
