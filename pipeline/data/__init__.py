"""Datasets: packing them into shards, reading them back, and the order in which a stream sees them."""
