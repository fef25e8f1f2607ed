"""Times llama.cpp on a Llama with random weights. Its programs must be on the PATH."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import gguf
import numpy


def write_model(config: Any, path: Path) -> None:
    """`config` is Hugging Face's."""
    width, inner = config.hidden_size, config.intermediate_size
    keys = config.head_dim * config.num_key_value_heads
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")

    tables = ["token_embd"] if config.tie_word_embeddings else ["token_embd", "output"]
    matrices = dict.fromkeys(tables, (config.vocab_size, width))
    norms = ["output_norm"]
    for k in range(config.num_hidden_layers):
        norms += [f"blk.{k}.attn_norm", f"blk.{k}.ffn_norm"]
        for names, shape in (
            (("attn_q", "attn_output"), (width, width)),
            (("attn_k", "attn_v"), (keys, width)),
            (("ffn_gate", "ffn_up"), (inner, width)),
            (("ffn_down",), (width, inner)),
        ):
            matrices |= {f"blk.{k}.{name}": shape for name in names}
    random = numpy.random.default_rng(0)
    for name, shape in matrices.items():
        values = config.initializer_range * random.standard_normal(shape, numpy.float32)
        writer.add_tensor(f"{name}.weight", values.astype(numpy.float16))
    for name in norms:
        writer.add_tensor(f"{name}.weight", numpy.ones(width, numpy.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(source: Path, kind: str) -> Path:
    """All matrices get that kind, as they do in braze."""
    result = source.with_stem(kind)
    command = ["llama-quantize", "--pure", str(source), str(result), kind]
    subprocess.run(command, check=True, capture_output=True)
    return result


def tokens_per_second(model: Path, prompt: int = 0, generated: int = 0, context: int = 0) -> float:
    threads = len(os.sched_getaffinity(0))
    flags = {"m": model, "t": threads, "p": prompt, "n": generated, "d": context, "r": 1}
    words = [word for name, value in flags.items() for word in (f"-{name}", str(value))]
    done = subprocess.run(["llama-bench", *words, "-o", "json"], check=True, capture_output=True)
    return float(json.loads(done.stdout)[0]["avg_ts"])
