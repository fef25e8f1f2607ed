"""What the backend does with each graph, and `braze.compile` with each frame."""
