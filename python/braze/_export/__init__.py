"""`braze.export` and `braze.load`."""
