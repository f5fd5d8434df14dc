"""Jobs: options, the command line, the epoch loop, and where workers and servers run."""
