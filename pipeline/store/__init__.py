"""The run folder: the plan, results and checkpoints. Imports no torch."""
