"""What an actor does: run a stream, or train a source model."""
