# A box for every object, by the model's own classes and by words, beside the detector alone.
_target_: retrieval.evaluation.tasks.boxes.evaluate_boxes
images: query  # or all, for a dataset that has no splits
classes: null  # a list of names; null is every class
least: 3  # images that a class needs to be scored
words: true  # false scores only the model's own classes, and needs no detector
detector: null  # a hub name or a folder; null is google/owlvit-base-patch32
