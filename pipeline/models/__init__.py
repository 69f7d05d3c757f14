"""Source models: the presets, building a network, and reading its weights."""
