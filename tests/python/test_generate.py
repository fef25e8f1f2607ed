"""Text generation with Hugging Face's models, and the grouped matmul of a mixture of experts."""

import copy
import random

import pytest
import torch
import torch.nn.functional as F
import transformers
import transformers.integrations.moe
from torch import nn

import braze
from eager import assert_close_at_scale, seeds
from small_models import SIZES, VOCABULARY

DECODER = SIZES | {"num_key_value_heads": 2, "initializer_range": 0.2}
WHISPER = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 48))
}
CONFIGS = {
    "llama": lambda: transformers.LlamaConfig(**DECODER),
    "qwen": lambda: transformers.Qwen3Config(**DECODER, head_dim=16),
    "gemma": lambda: transformers.Gemma2Config(**DECODER, head_dim=16, sliding_window=12),
    "mixtral": lambda: transformers.MixtralConfig(**DECODER, num_local_experts=4),
    "gpt2": lambda: transformers.GPT2Config(**SIZES, initializer_range=0.2),
    "t5": lambda: transformers.T5Config(
        vocab_size=VOCABULARY,
        d_model=32,
        d_kv=8,
        d_ff=48,
        num_layers=2,
        num_heads=4,
        decoder_start_token_id=0,
    ),
    "whisper": lambda: transformers.WhisperConfig(
        **WHISPER,
        vocab_size=VOCABULARY,
        d_model=32,
        num_mel_bins=8,
        max_source_positions=20,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
        decoder_start_token_id=1,
        begin_suppress_tokens=None,
    ),
}
SETTINGS = {
    "greedy": {},
    "static": {"cache_implementation": "static"},
    "beams": {"num_beams": 3},
    "sampling": {"do_sample": True},
}
QUICK = [("llama", "greedy"), ("mixtral", "beams"), ("t5", "sampling")]
SLOW = [
    *(("llama", method) for method in ("static", "beams", "sampling")),
    *((name, "greedy") for name in ("qwen", "gemma", "gpt2", "whisper")),
]


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def model_and_inputs(name):
    if name == "whisper":
        model = transformers.WhisperForConditionalGeneration(CONFIGS[name]())
        return model.eval(), {"input_features": torch.randn(2, 8, 40)}
    kind = transformers.AutoModelForSeq2SeqLM if name == "t5" else transformers.AutoModelForCausalLM
    mask = torch.ones(2, 9, dtype=torch.long)
    mask[1, :3] = 0
    inputs = {"input_ids": torch.randint(3, VOCABULARY, (2, 9)) * mask, "attention_mask": mask}
    return kind.from_config(CONFIGS[name]()).eval(), inputs | {"pad_token_id": 0}


@pytest.mark.parametrize(
    ("name", "method"), QUICK + [pytest.param(*case, marks=pytest.mark.slow) for case in SLOW]
)
def test_a_compiled_model_generates_eagers_tokens(name, method):
    model, inputs = model_and_inputs(name)

    def tokens(model):
        torch.manual_seed(1)
        return model.generate(**inputs, **SETTINGS[method], max_new_tokens=8, min_new_tokens=8)

    compiled = braze.compile(model, fallback=False, fullgraph=True, cache=False)
    before = braze.stats()["graphs_compiled"]
    expected = tokens(model)
    assert braze.stats()["graphs_compiled"] == before
    assert torch.equal(tokens(compiled), expected)
    after = braze.stats()["graphs_compiled"]
    assert after > before
    assert torch.equal(tokens(compiled), expected)
    assert braze.stats()["graphs_compiled"] == after
    assert "forward" not in vars(model)


@pytest.mark.parametrize("name", ["llama", pytest.param("gemma", marks=pytest.mark.slow)])
def test_the_cache_grows_in_place_and_ends_as_eagers(name):
    model, inputs = model_and_inputs(name)
    compiled = braze.compile(model, fallback=False, fullgraph=True, cache=False)
    seen = []

    def note(_module, _args, output):
        keys = output.past_key_values.layers[-1].keys
        seen.append((keys, keys.clone()))

    def generate(model, inputs, count):
        settings = {"max_new_tokens": count, "min_new_tokens": count, "output_logits": True}
        return model.generate(**inputs, **settings, return_dict_in_generate=True)

    before, expected = braze.stats()["graphs_compiled"], generate(model, inputs, 80)
    with model.register_forward_hook(note):
        actual = generate(compiled, inputs, 80)
    assert_close_at_scale(actual.logits, expected.logits, 1e-4)
    assert len({keys.untyped_storage().data_ptr() for keys, _ in seen}) <= 3
    assert all(torch.equal(*pair) for pair in seen)
    for got, want in zip(*(x.past_key_values.layers for x in (actual, expected)), strict=True):
        assert type(got) is type(want) and vars(got).keys() == vars(want).keys()
        assert got.get_seq_length() == want.get_seq_length()
        assert got.keys.is_contiguous()
        assert_close_at_scale((got.keys, got.values), (want.keys, want.values), 1e-4)

    shorter = {k: x[:, 2:].clone() if torch.is_tensor(x) else x for k, x in inputs.items()}
    assert torch.equal(*(generate(m, shorter, 5).sequences for m in (compiled, model)))
    assert name == "gemma" or braze.stats()["graphs_compiled"] == before + 2


def test_a_copy_of_a_compiled_model_generates_with_its_own_weights():
    class Model(nn.Linear):
        def generate(self, x):
            return self(self(x))

    model, x = Model(3, 3), torch.randn(3)
    twin = copy.deepcopy(braze.compile(model))
    expected = model.generate(x)
    model.weight.zero_()
    torch.testing.assert_close(twin.generate(x), expected)


def test_generate_and_forward_see_each_others_attributes():
    class Model(nn.Module):
        def forward(self, x):
            self.last = x * self.factor
            return x

        def generate(self, x):
            self.factor = 3
            return self(x) + self.last

    model = Model()
    assert braze.compile(model).generate(torch.ones(())) == 4
    assert model.factor == 3


def by_runs(x, weights, ends):
    result, first = torch.zeros(len(x), weights.shape[2], dtype=torch.float64), 0
    for matrix, end in zip(weights, ends.tolist(), strict=True):
        result[first:end] = x[first:end].double() @ matrix.double()
        first = max(first, end)
    return result


@pytest.mark.parametrize("seed", seeds(6, 60))
def test_random_grouped_matmul(seed):
    choose = random.Random(seed).choice
    options, tolerance = [
        ({}, 2e-6),
        ({"isa": "sse4.2", "freeze": True}, 2e-6),
        ({"quantize": "int8-weights"}, 0.02),
    ][seed % 3]
    dtype = choose([torch.float32, torch.bfloat16])
    experts, depth, columns = choose([2, 5]), choose([8, 72, 1100]), choose([8, 40, 200])
    weights = torch.randn(experts, columns, depth).to(dtype).mT
    weights = nn.Parameter(choose([weights, weights.contiguous()]))
    compiled = braze.compile(
        lambda x, ends: F.relu(torch.ops.transformers.grouped_mm_fallback(x, weights, ends)),
        fallback=False,
        **options,
    )
    for rows in (2, 9, 130):
        x = torch.randn(rows, depth).to(dtype)
        ends = torch.randint(rows + 1, (experts,), dtype=torch.int32).sort()[0]
        ends[-1] = choose([ends[-1], rows, rows + 5])
        least = 8e-3 if dtype == torch.bfloat16 else 0
        expected = by_runs(x, weights, ends).relu()
        assert_close_at_scale(compiled(x, ends).double(), expected, max(tolerance, least))


def test_pytorchs_grouped_matmul_reads_only_the_matrices_that_have_rows():
    x, weights = torch.randn(24, 32).bfloat16(), torch.randn(4, 32, 48).bfloat16()
    weights[1] = torch.nan
    ends = torch.tensor([3, 3, 20, 24], dtype=torch.int32)

    def fn(x, weights, ends):
        return F.grouped_mm(x, weights, offs=ends)

    actual = braze.compile(fn, fallback=False)(x, weights, ends)
    assert_close_at_scale(actual, fn(x, weights, ends), 8e-3)


@pytest.mark.parametrize("options", [{}, {"target": "hip-emu"}], ids=str)
@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize(("key_heads", "value_heads"), [(2, 2), (1, 1), (2, 4)])
def test_repeated_heads_are_read_where_they_lie(key_heads, value_heads, by_hand, options):
    def repeated(x):
        return x[:, :, None].expand(-1, -1, 8 // x.shape[1], -1, -1).flatten(1, 2)

    def fn(q, k, v):
        if by_hand:
            return (q @ repeated(k).mT).softmax(-1) @ repeated(v)
        return F.scaled_dot_product_attention(q, repeated(k), repeated(v))

    args = [torch.randn(2, *size, 16) for size in ((8, 3), (key_heads, 21), (value_heads, 21))]
    assert_close_at_scale(braze.compile(fn, fallback=False, **options)(*args), fn(*args), 1e-5)
    if key_heads == value_heads:
        kernels = braze.explain(fn, *args, **options).kernels
        assert [kernel.kind for kernel in kernels] == ["attention"]
