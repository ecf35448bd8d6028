# Relevance feedback with simulated clicks, one search for each class and seed.
_target_: retrieval.evaluation.tasks.feedback.evaluate_feedback
features: backbone  # backbone, descriptor, model (the embeddings of trained=), or a list of them
backbone: convnext_tiny
images: unseen  # unseen: all that the model was not trained on; all; or train, query or database
classes: null  # a list of names; null is every class that the model was not trained on
groups:  # broad categories; each is one more class wherever the dataset has all its members
  any_animal: [bird, cat, cow, dog, horse, sheep]
  any_vehicle: [aeroplane, bicycle, boat, bus, car, motorbike, train]
  anything_indoors: [bottle, chair, diningtable, pottedplant, sofa, tvmonitor]
  waterside: [water, beach, coast, sand]  # corel5k's scenes
  greenery: [tree, grass, forest, leaf, flowers]
  highlands: [mountain, hills, rocks]
  town: [street, house, city, window]
least_relevant: 30  # a class with fewer images is left out
seeds: 5
methods: [default, paper, exhaustive]  # names in `options`; the two baselines run in any case
protocols: [paper, one_positive]  # names in `starts`
rounds: 25
batch: 5
top: 500
over_all: false  # divide AP by all the relevant images, and not by min(top, relevant)
wrong: 0.0  # the chance that a click is mistaken
starts:
  paper: {positives: 15, negatives: 5}
  one_positive: {positives: 1, negatives: 0}
options:  # of FeedbackSearch, or of a subclass of your own, named by _target_
  default: {}
  default_pool: {pool: true}
  paper: {strategy: paper, neighbours: 100, projections: 20, tables: 30}
  paper_raw: {strategy: paper, neighbours: 100, projections: 20, tables: 30, normalize: false}
  exhaustive: {strategy: exhaustive}
  exhaustive_raw: {strategy: exhaustive, normalize: false}
  random: {strategy: random}
