_target_: retrieval.models.schedule.cosine
warm_up: 0.1
