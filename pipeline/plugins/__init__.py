"""Users' own methods and networks: found, bundled for the workers, and loaded."""
