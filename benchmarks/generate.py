"""Times Hugging Face's generate() under braze beside llama.cpp, on Llamas with random weights."""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import braze
import llama_cpp_peer
from run import describe_machine, print_row

GENERATED = 32
KINDS = {"int4-weights": "Q4_0", "int8-weights": "Q8_0"}
SIZES = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
    "tie_word_embeddings",
)
# SmolLM2-135M, and half the layers of TinyLlama-1.1B.
MODELS = {
    "135M": (576, 1536, 30, 9, 3, 49152, True),
    "616M": (2048, 5632, 11, 32, 4, 32000, False),
}


class Sample(NamedTuple):
    prompt: float  # These two are tokens a second.
    decoding: float
    mebibytes: float


def config_of(name: str) -> Any:
    return LlamaConfig(**dict(zip(SIZES, MODELS[name], strict=True)), max_position_embeddings=8192)


def resident_mebibytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) / 256


class Generator:
    """Each has a process of its own, so that its memory can be measured."""

    current: "Generator"

    def __init__(self, name: str, mode: str, length: int, only_forward: bool) -> None:
        self._without_model = resident_mebibytes()
        self._model = LlamaForCausalLM(config_of(name)).eval()
        braze.release_weights(self._model)
        if only_forward:
            self._model.forward = braze.compile(self._model.forward, quantize=mode, fallback=False)
        else:
            self._model = braze.compile(self._model, quantize=mode, fallback=False)
        self._prompt = torch.randint(1000, (1, length))
        self._seconds(1 + GENERATED)
        Generator.current = self

    def _seconds(self, tokens: int) -> float:
        start = time.perf_counter()
        self._model.generate(
            self._prompt, max_new_tokens=tokens, min_new_tokens=tokens, pad_token_id=0
        )
        return time.perf_counter() - start

    @classmethod
    def sample(cls) -> Sample:
        own = cls.current
        prompt, whole = own._seconds(1), own._seconds(1 + GENERATED)
        memory = resident_mebibytes() - own._without_model
        return Sample(own._prompt.numel() / prompt, GENERATED / (whole - prompt), memory)


def sample_llama_cpp(model: Path, length: int) -> Sample:
    return Sample(
        llama_cpp_peer.tokens_per_second(model, prompt=length),
        llama_cpp_peer.tokens_per_second(model, generated=GENERATED, context=length),
        model.stat().st_size / 2**20,
    )


def compare(name: str, mode: str, source: Path, flags: argparse.Namespace) -> None:
    file = llama_cpp_peer.quantize(source, KINDS[mode])
    spawn, settings = (
        multiprocessing.get_context("spawn"),
        (name, mode, flags.prompt, flags.forward),
    )
    with ProcessPoolExecutor(1, spawn, Generator, settings) as process:
        rounds = [
            (process.submit(Generator.sample).result(), sample_llama_cpp(file, flags.prompt))
            for _ in range(flags.rounds)
        ]
    cells = []
    for k in range(len(Sample._fields)):
        ours, theirs = (statistics.median(pair[side][k] for pair in rounds) for side in (0, 1))
        cells += [f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}x"]
    print_row(name, f"{mode}, {KINDS[mode]}", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--quantize", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--prompt", type=int, default=128, help="its tokens")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--forward", action="store_true", help="compile only model.forward")
    flags = parser.parse_args()
    print(describe_machine())
    heads = ("prompt (tokens/s)", "decoding (tokens/s)", "memory (MiB)")
    print_row("model", "weights", *(x for head in heads for x in (head, "llama.cpp", "ratio")))
    print_row("---", "---", *["---:"] * 9)
    for name in flags.models:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "F16.gguf")
            llama_cpp_peer.write_model(config_of(name), source)
            for mode in flags.quantize:
                compare(name, mode, source, flags)


if __name__ == "__main__":
    main()
