"""PyTorch as the adapter needs it: its private names, FX nodes, tensors and devices."""
