"""The proxy between an agent and its model: `record` saves what passes, `guard` judges it."""
