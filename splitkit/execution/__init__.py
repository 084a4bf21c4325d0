"""Where a run's tasks execute, and how it opens its inputs."""
