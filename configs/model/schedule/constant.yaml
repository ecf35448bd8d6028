_target_: retrieval.models.schedule.steps
