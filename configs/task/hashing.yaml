# Rank the database, and the other queries, for every query.
_target_: retrieval.evaluation.tasks.hashing.evaluate_model
cutoffs: [10, 100, 1000, 5000]  # the k of mAP@k and the rest
top: ${oc.select:data.top,null}  # the k of the first line printed; null is the whole ranking
examples: 8  # queries shown in the report, drawn at random
