"""Programs at sizes that fill a large GPU. Each has a small size too, for the emulator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, randint, randn

from workloads import Call, Workload, language_model_step, rotate, text_encoder

F32, BF16 = torch.float32, torch.bfloat16
Build = Callable[[bool], Workload]  # In float32. Its argument asks for the small size.


@dataclass(frozen=True)
class GpuWorkload:
    build: Build
    dtype: torch.dtype

    def in_float32(self, device: str, small: bool) -> Workload:
        torch.manual_seed(0)
        with torch.device(device):
            return self.build(small)


GPU_SUITES: dict[str, dict[str, GpuWorkload]] = {}
GPU_WORKLOADS: dict[str, GpuWorkload] = {}


def suite(name: str, *dtypes: torch.dtype) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        for dtype in dtypes:
            key = f"{build.__name__}_{'bf16' if dtype == BF16 else 'f32'}"
            GPU_SUITES.setdefault(name, {})[key] = GPU_WORKLOADS[key] = GpuWorkload(build, dtype)
        return build

    return register


def call(fn: Callable[..., Any], *args: Tensor) -> Workload:
    return Workload(Call(fn), args)


# --- Fused kernels, bound by memory.

kernel = suite("gpu_kernels", F32, BF16)


def activations(small: bool) -> Tensor:
    return randn(70, 1024) if small else randn(16384, 4096)


@kernel
def gelu_residual(small: bool) -> Workload:
    x = activations(small)
    return call(lambda x, b, r: F.gelu(x + b) + r, x, randn(x.shape[1]), randn(x.shape))


@kernel
def masked_softmax(small: bool) -> Workload:
    heads, length = (2, 128) if small else (64, 1024)
    scores, hidden = randn(heads, length, length), torch.ones(length, length).bool().triu(1)
    return call(lambda x, m: (x * 0.125).masked_fill(m, -torch.inf).softmax(-1), scores, hidden)


@kernel
def layer_norm(small: bool) -> Workload:
    x = activations(small)
    args = x, randn(x.shape), randn(x.shape[1]), randn(x.shape[1])
    return call(lambda x, r, w, b: F.layer_norm(x + r, w.shape, w, b), *args)


@kernel
def norm_rope(small: bool) -> Workload:
    def fn(x: Tensor, weight: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        x = F.rms_norm(x, weight.shape, weight, 1e-6)
        return rotate(x.view(len(x), -1, 128).transpose(0, 1), cos, sin).contiguous()

    tokens, width = (40, 512) if small else (8192, 4096)
    return call(fn, randn(tokens, width), randn(width), randn(tokens, 128), randn(tokens, 128))


@kernel
def logits_loss(small: bool) -> Workload:
    tokens = 6 if small else 4096
    return call(F.cross_entropy, randn(tokens, 32000), randint(32000, (tokens,)))


@kernel
def columns(small: bool) -> Workload:
    x = randn(1500, 136) if small else activations(small)
    return call(lambda x: (x.mean(0), x.var(0), x.amax(0)), x)


@kernel
def transposed(small: bool) -> Workload:
    n = 200 if small else 8192
    return call(lambda a, b: torch.relu(a + b.t()), randn(n, n), randn(n, n))


@kernel
def total(small: bool) -> Workload:
    return call(lambda x: x.square().sum(), activations(small))


# --- Shapes that leave a GPU idle unless the work is split, and a large GEMM and attention.

shape = suite("gpu_shapes", F32)
attend = F.scaled_dot_product_attention


@shape
def long_scan(small: bool) -> Workload:
    return call(lambda x: x.cumsum(-1), randn(2, 2**16 if small else 2**23))


@shape
def top_k(small: bool) -> Workload:
    return call(lambda x: x.topk(50, -1)[0], randn(2, 20000) if small else randn(8, 128000))


@shape
def sort_rows(small: bool) -> Workload:
    return call(lambda x: x.sort(-1)[0], randn(3 if small else 1024, 4096))


@shape
def vocabulary_softmax(small: bool) -> Workload:
    return call(lambda x: x.softmax(-1), randn(2 if small else 4, 128000))


@shape
def rows_added(small: bool) -> Workload:
    rows, added, width = (200, 300, 128) if small else (32000, 16384, 1024)
    args = randn(rows, width), randint(rows, (added,)), randn(added, width)
    return call(lambda table, at, x: table.index_add(0, at, x), *args)


@shape
def one_row_matmul(small: bool) -> Workload:
    return call(F.linear, randn(1, 4096), randn(88 if small else 11008, 4096))


@shape
def deep_matmul(small: bool) -> Workload:
    depth = 4096 if small else 32768
    return call(torch.mm, randn(32, depth), randn(depth, 32))


@shape
def decode_attention(small: bool) -> Workload:
    heads, keys = (2, 2048) if small else (8, 16384)
    return call(attend, *(randn(1, heads, length, 128) for length in (1, keys, keys)))


@shape
def causal_attention(small: bool) -> Workload:
    sizes = (1, 2, 200, 64) if small else (4, 16, 2048, 64)
    return call(lambda q, k, v: attend(q, k, v, is_causal=True), *map(randn, [sizes] * 3))


@shape
def big_matmul(small: bool) -> Workload:
    n = 256 if small else 4096
    return call(torch.mm, randn(n, n), randn(n, n))


# --- Whole models: a few layers of BERT-base and of a Llama, and ResNet-18.

model = suite("gpu_models", BF16)
SMALL_TRANSFORMER = {
    "vocab_size": 1000,
    "hidden_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 192,
}


def bert(kind: str, small: bool) -> Any:
    import transformers

    sizes = SMALL_TRANSFORMER if small else {"num_hidden_layers": 4}
    config = transformers.BertConfig(**sizes, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    return getattr(transformers, kind)(config)


def llama(small: bool) -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    full = {
        "vocab_size": 32000,
        "hidden_size": 2048,
        "num_hidden_layers": 2,
        "num_attention_heads": 16,
        "intermediate_size": 5632,
    }
    sizes, groups = (SMALL_TRANSFORMER, 1) if small else (full, 4)
    return LlamaForCausalLM(LlamaConfig(**sizes, num_key_value_heads=groups, use_cache=False))


def tokens(small: bool, vocabulary: int, batch: int, length: int) -> Tensor:
    return randint(1000, (2, 40)) if small else randint(vocabulary, (batch, length))


@model
def bert_one(small: bool) -> Workload:
    return text_encoder(bert("BertModel", small), 1, 24 if small else 128)


@model
def bert_batch(small: bool) -> Workload:
    return text_encoder(bert("BertModel", small), *((3, 40) if small else (32, 512)))


@model
def llama_prefill(small: bool) -> Workload:
    return Workload(Call(lambda m, i: m(i).logits, llama(small)), (tokens(small, 32000, 4, 2048),))


@model
def resnet(small: bool) -> Workload:
    import timm

    narrow = {"channels": (16, 16, 32, 32), "layers": (1, 1, 1, 1)} if small else {}
    network = timm.create_model("resnet18", zero_init_last=False, **narrow)
    images = randn(4, 3, 48, 48) if small else randn(128, 3, 224, 224)
    layout: dict[str, Any] = {"memory_format": torch.channels_last}
    return Workload(network.to(**layout), (images.contiguous(**layout),))


@model
def bert_train(small: bool) -> Workload:
    return language_model_step(bert("BertForMaskedLM", small), tokens(small, 30000, 16, 512))


@model
def llama_train(small: bool) -> Workload:
    return language_model_step(llama(small), tokens(small, 32000, 4, 1024))


@model
def resnet_train(small: bool) -> Workload:
    work = resnet(small)
    [images] = work.args
    step = Call(lambda m, x, y: F.cross_entropy(m(x).float(), y), work.module)
    return Workload(step, (images, randint(1000, (len(images),))), train=True)
