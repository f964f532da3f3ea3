"""Where episodes are played: the tasks, the attacks and the tools that answer."""
