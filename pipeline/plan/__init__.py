"""The nouns: streams and their ids, scenarios, and the plan that holds them. Imports no torch, and writes no file."""
