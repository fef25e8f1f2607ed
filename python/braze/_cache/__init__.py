"""The cache of whole graphs, which lets a new process skip tracing."""
