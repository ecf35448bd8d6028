_target_: retrieval.models.schedule.steps
at: [0.7]  # shares of the cycle
factor: 0.1
