"""Parts that a method may build on. `deyo` exports each of them."""
