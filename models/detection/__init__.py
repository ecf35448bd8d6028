"""The second stage: a tight box for every object, by an open-vocabulary detector or a trained head."""
