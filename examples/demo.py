"""Compiles a sentence encoder with braze, and compares it with eager PyTorch."""

import logging
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import huggingface_hub
import torch
import transformers
from torch import Tensor

import braze

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A compiler turns the model into machine code.",
    "The network is translated to native instructions.",
    "She baked a loaf of sourdough this morning.",
    "Fresh bread came out of the oven at dawn.",
    "The train to the coast leaves at noon.",
    "You can reach the seaside by rail at twelve.",
]
TOLERANCE = 1e-5  # The embeddings have length 1.


def load_pretrained() -> tuple[Any, Tensor, Tensor] | None:
    """The model, token ids and attention mask; None if it is neither on disk nor in reach."""
    try:
        folder = huggingface_hub.snapshot_download(
            MODEL,
            allow_patterns=["config.json", "model.safetensors", "tokenizer*.json"],
            local_files_only=not hub_is_reachable(),
        )
        model = transformers.AutoModel.from_pretrained(folder)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    except OSError:
        return None
    tokens = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    return model, tokens["input_ids"], tokens["attention_mask"]


def hub_is_reachable() -> bool:
    """Makes one short try, where a download would retry for minutes."""
    try:
        huggingface_hub.get_hf_file_metadata(
            huggingface_hub.hf_hub_url(MODEL, "config.json"), timeout=3
        )
    except Exception:
        return False
    return True


def load_seeded() -> tuple[Any, Tensor, Tensor]:
    torch.manual_seed(0)
    config = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    ids = torch.randint(config.vocab_size, (len(SENTENCES), 14))
    return transformers.BertModel(config), ids, torch.ones_like(ids)


def median_seconds(*steps: Callable[[], Tensor]) -> list[float]:
    """The steps take turns, so that a busy machine slows all alike."""
    samples: list[list[float]] = [[] for _ in steps]
    for _ in range(30):
        for step, times in zip(steps, samples, strict=True):
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in samples]


def print_nearest(embeddings: Tensor) -> None:
    scores, nearest = (embeddings @ embeddings.T).fill_diagonal_(-1).max(1)
    print("\nEach sentence and the nearest other, by braze's embeddings:")
    for sentence, score, other in zip(SENTENCES, scores.tolist(), nearest.tolist(), strict=True):
        print(f"  {sentence:50} {score:.2f}  {SENTENCES[other]}")


@torch.no_grad()
def main() -> None:
    transformers.logging.disable_progress_bar()
    logging.disable(logging.WARNING)  # transformers imports torchao, which warns of its GPU parts.
    pretrained = load_pretrained()
    if not pretrained:
        print(f"Cannot download {MODEL}: using its architecture with seeded random weights.")
    model, ids, mask = pretrained or load_seeded()
    model.eval()

    def embed(ids: Tensor, mask: Tensor) -> Tensor:
        states = model(ids, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((states * mask[..., None]).sum(1), dim=1)

    print(f"Compiling {MODEL} for {ids.shape[0]} sentences of {ids.shape[1]} tokens", flush=True)
    compiled = torch.compile(embed, backend="braze", options={"fallback": False})
    start = time.perf_counter()
    embeddings = compiled(ids, mask)
    compile_seconds = time.perf_counter() - start

    stats = braze.stats()
    built, cached = stats["kernels_compiled"], stats["cache_hits"]
    difference = (embeddings - embed(ids, mask)).abs().max().item()
    eager, ours = median_seconds(lambda: embed(ids, mask), lambda: compiled(ids, mask))
    print(f"  distinct kernels       {built + cached} ({built} compiled, {cached} from the cache)")
    print(f"  compile time           {compile_seconds:.1f} s, with PyTorch's tracing")
    print(f"  difference from eager  {difference:.1e}")
    print(
        f"  speed-up               {eager / ours:.2f}x ({eager * 1e3:.1f} to {ours * 1e3:.1f} ms)"
    )
    if not difference <= TOLERANCE:
        sys.exit(f"The difference from eager is over {TOLERANCE}.")
    if pretrained:
        print_nearest(embeddings)


if __name__ == "__main__":
    main()
