"""One file for each value of a model's `library`."""
