"""Where a job's tasks, workers and servers run: on threads, or on Spark."""
