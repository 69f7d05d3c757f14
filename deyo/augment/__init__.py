"""Changes to images: the random views of the built-in methods, and the destruction of shape."""
