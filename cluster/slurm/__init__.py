"""Slurm: sending a command to the queue, and running it there so that it outlives the time limit."""
