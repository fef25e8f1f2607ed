"""Pretrained weights come from the Hugging Face hub, or its cache."""

import huggingface_hub
import pytest


def pretrained(name):
    """The model's folder."""
    try:
        patterns = ["*.json", "*.txt", "model.safetensors", "diffusion_pytorch_model.safetensors"]
        return huggingface_hub.snapshot_download(name, allow_patterns=patterns, etag_timeout=5)
    except OSError as problem:
        pytest.skip(f"cannot download {name}: {problem}")
