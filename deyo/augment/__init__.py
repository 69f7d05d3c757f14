"""The operations on pixels that `deyo.views` draws from, and the destruction of shape."""
