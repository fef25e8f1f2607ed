"""Fine-tunes distilgpt2 with Hugging Face's Trainer, in eager and with braze, and compares them."""

import argparse
import pydoc_data.topics
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
import transformers

import braze

MODEL = "distilbert/distilgpt2"
LENGTH = 64
BATCH = 2
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Run:
    losses: list[float]
    seconds_per_step: float


def examples(source: str, count: int) -> list[dict[str, list[int]]]:
    """Pieces of the language reference that comes with Python."""
    text = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
    ids = transformers.AutoTokenizer.from_pretrained(source)(text, verbose=False)["input_ids"]
    pieces = [ids[start : start + LENGTH] for start in range(0, len(ids) - LENGTH, LENGTH)]
    return [{"input_ids": piece, "labels": piece} for piece in pieces[:count]]


def fine_tune(source: str, steps: int, dropout: float, compiled: bool) -> Run:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        source, attn_pdrop=dropout, embd_pdrop=dropout, resid_pdrop=dropout, use_cache=False
    )
    if compiled:
        # The Trainer's own torch_compile_backend takes only PyTorch's backends.
        model.compile(backend="braze", options={"fallback": False})
    ends: list[float] = []

    def note_time(*_args: Any, **_kwargs: Any) -> None:
        ends.append(time.perf_counter())

    clock = transformers.TrainerCallback()
    clock.on_step_end = note_time
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            max_steps=steps,
            per_device_train_batch_size=BATCH,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            use_cpu=True,
            disable_tqdm=True,
        )
        data = examples(source, steps * BATCH)
        trainer = transformers.Trainer(model, settings, train_dataset=data, callbacks=[clock])
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return Run(losses, statistics.median(end - start for start, end in pairwise(ends)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="a GPT-2 model's name or folder")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--dropout", type=float, default=0.0, help="braze draws other masks")
    arguments = parser.parse_args()
    if arguments.steps < 2:
        parser.error("--steps is at least 2")
    torch.manual_seed(0)
    eager, ours = (
        fine_tune(arguments.model, arguments.steps, arguments.dropout, compiled)
        for compiled in (False, True)
    )
    print("step  eager's loss  braze's loss")
    for step, (theirs, own) in enumerate(zip(eager.losses, ours.losses, strict=True), 1):
        print(f"{step:4}  {theirs:12.5f}  {own:12.5f}")
    gap = max(abs(a - b) for a, b in zip(eager.losses, ours.losses, strict=True))
    stats = braze.stats()
    print(f"largest difference: {gap:.2g}")
    print(f"graphs compiled: {stats['graphs_compiled']}, fallbacks: {stats['fallbacks']}")
    print(
        f"a step: {eager.seconds_per_step:.2f} s in eager, {ours.seconds_per_step:.2f} s with braze"
    )
    return 0 if stats["graphs_compiled"] and (arguments.dropout or gap < TOLERANCE) else 1


if __name__ == "__main__":
    sys.exit(main())
