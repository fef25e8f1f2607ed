"""Turns a graph of ATen ops into the core's graph, and Python steps for the rest."""
