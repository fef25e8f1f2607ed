"""The perplexity of pretrained language models under `quantize`, beside plain Q4_0 rounding.

The text is the start of Python's language reference, which comes with the interpreter.
"""

import argparse
from collections.abc import Callable
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers

import braze
from run import print_row

WINDOW = 512
MODES = ["int8-weights", "int4-weights"]


def perplexity(model: Callable[..., Any], windows: torch.Tensor) -> float:
    losses = [model(ids[None], labels=ids[None], use_cache=False).loss for ids in windows]
    return float(torch.stack(losses).mean().exp())


def round_as_q4_0(model: torch.nn.Module) -> None:
    """In each group of 32, the weight that is furthest from 0 becomes -8 steps."""
    layers = (torch.nn.Linear, transformers.pytorch_utils.Conv1D)
    for layer in model.modules():
        if isinstance(layer, layers):
            rows = layer.weight if isinstance(layer, torch.nn.Linear) else layer.weight.T
            groups = rows.reshape(-1, 32)
            scale = groups.gather(1, groups.abs().argmax(1, keepdim=True)) / -8
            steps = (groups / scale + 0.5).floor().clamp(-8, 7).nan_to_num()
            rows.copy_((steps * scale.half()).view(rows.shape))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="names on the Hugging Face hub")
    parser.add_argument("--windows", type=int, default=8, help=f"of {WINDOW} tokens each")
    flags = parser.parse_args()
    text = "\n".join(topics.values())
    print_row("model", "float32", *MODES, "Q4_0")
    print_row("---", *["---:"] * (len(MODES) + 2))
    for name in flags.models:
        ids = transformers.AutoTokenizer.from_pretrained(name)(text, verbose=False)["input_ids"]
        windows = torch.tensor(ids[: flags.windows * WINDOW]).view(-1, WINDOW)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        exact = perplexity(model, windows)
        found = [perplexity(braze.compile(model, quantize=mode), windows) for mode in MODES]
        round_as_q4_0(model)
        found.append(perplexity(model, windows))
        print_row(name, f"{exact:.3f}", *(f"{x:.3f} ({x / exact - 1:+.2%})" for x in found))


if __name__ == "__main__":
    main()
