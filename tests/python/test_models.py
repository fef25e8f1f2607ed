"""Whole models against eager."""

import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
import torchvision
import transformers

import braze
from eager import assert_close_at_scale
from hub import pretrained

SENTENCES = ["A compiler turns the model into machine code.", "It rains."]
slow = pytest.mark.slow


def tokens(folder, texts=SENTENCES):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return dict(tokenizer(texts, padding=True, return_tensors="pt"))


def kernels_loaded():
    stats = braze.stats()
    return stats["kernels_compiled"] + stats["cache_hits"]


@torch.no_grad()
def check_model(fn, tolerance=2e-5):
    kernels, fallbacks = kernels_loaded(), braze.stats()["fallbacks"]
    assert_close_at_scale(braze.compile(fn, fallback=False)(), fn(), tolerance)
    assert kernels_loaded() > kernels
    assert braze.stats()["fallbacks"] == fallbacks


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        pytest.param("google-bert/bert-base-uncased", marks=slow),
    ],
)
def test_text_encoder(name):
    folder = pretrained(name)
    model, inputs = transformers.AutoModel.from_pretrained(folder), tokens(folder)
    check_model(lambda: model(**inputs).to_tuple())


def test_distilgpt2():
    folder = pretrained("distilbert/distilgpt2")
    model, inputs = transformers.AutoModelForCausalLM.from_pretrained(folder), tokens(folder)
    check_model(lambda: model(**inputs).logits)


def test_resnet18():
    weights = pretrained("timm/resnet18.a1_in1k") + "/model.safetensors"
    model = timm.create_model("resnet18", checkpoint_path=weights).eval()
    images = torch.randn(2, 3, 224, 224)
    check_model(lambda: model(images))


def test_transformer_encoder_fast_path():
    model = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).eval()
    x, padding = torch.randn(3, 21, 64), torch.arange(21) >= torch.tensor([[21], [5], [17]])
    check_model(lambda: (model(x), model(x, src_key_padding_mask=padding)))


def test_lstm():
    model, x = torch.nn.LSTM(12, 20, 2, bidirectional=True).eval(), torch.randn(5, 3, 12)
    with torch._dynamo.config.patch(allow_rnn=True):
        check_model(lambda: model(x))


@slow
def test_gpt2_generates_the_same_tokens():
    folder = pretrained("openai-community/gpt2")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    settings = tokens(folder, SENTENCES[:1]) | {"max_new_tokens": 20, "do_sample": False}
    expected = model.generate(**settings)
    kernels = kernels_loaded()
    model.forward = braze.compile(model.forward, fallback=False)
    assert torch.equal(model.generate(**settings), expected)
    assert kernels_loaded() > kernels


@slow
def test_t5():
    folder = pretrained("google-t5/t5-small")
    model, inputs = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder), tokens(folder)
    check_model(lambda: model(**inputs, decoder_input_ids=inputs["input_ids"][:, :5]).logits)


@slow
@pytest.mark.parametrize("name", ["google/vit-base-patch16-224", "microsoft/resnet-50"])
def test_image_classifier(name):
    model = transformers.AutoModelForImageClassification.from_pretrained(pretrained(name))
    images = torch.randn(2, 3, 224, 224)
    check_model(lambda: model(images).logits)


@slow
def test_whisper():
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(
        pretrained("openai/whisper-tiny")
    )
    features, start = torch.randn(1, 80, 3000) * 0.3, torch.tensor([[50258, 50259, 50359]])
    check_model(lambda: model(features, decoder_input_ids=start).logits, 1e-4)


@slow
def test_wav2vec2():
    model = transformers.AutoModelForCTC.from_pretrained(pretrained("facebook/wav2vec2-base-960h"))
    audio = torch.randn(1, 16000)
    check_model(lambda: model(audio).logits, 1e-4)


@slow
def test_detection_backbone():
    build = torchvision.models.detection.backbone_utils.resnet_fpn_backbone
    model, images = (
        build(backbone_name="resnet18", weights=None).eval(),
        torch.randn(1, 3, 150, 203),
    )
    check_model(lambda: model(images))


@slow
def test_diffusion_unet():
    import diffusers

    model = diffusers.UNet2DConditionModel(
        block_out_channels=(32, 64),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=32,
    ).eval()
    latents, step, text = torch.randn(2, 4, 24, 24), torch.tensor([10, 700]), torch.randn(2, 7, 32)
    check_model(lambda: model(latents, step, text).sample, 1e-4)


@slow
@torch.no_grad()
def test_bert_serves_every_length_from_one_compile():
    model = transformers.AutoModel.from_pretrained(pretrained("google-bert/bert-base-uncased"))

    def encode(ids, mask):
        return model(ids, attention_mask=mask).last_hidden_state

    compiled = braze.compile(encode, fallback=False)
    graphs = braze.stats()["graphs_compiled"]
    for length in (37, 2, 3, 16, 128, 255, 512):
        ids = torch.randint(1000, 20000, (1, length))
        mask = (torch.arange(length) < max(length - 3, 2)).long()[None]
        for tensor in (ids, mask):
            torch._dynamo.mark_dynamic(tensor, 1, min=2, max=512)
        assert_close_at_scale(compiled(ids, mask), encode(ids, mask), 2e-5)
    assert braze.stats()["graphs_compiled"] == graphs + 1


@slow
def test_fine_tuning_follows_the_losses_of_eager():
    example = Path(__file__).parents[2] / "examples" / "fine_tune.py"
    command = [sys.executable, example, "--model", pretrained("distilbert/distilgpt2")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "fallbacks: 0" in done.stdout


TEXT = (Path(__file__).parent / "sample_text.txt").read_text()


@slow
@torch.no_grad()
def test_int8_keeps_sentence_embeddings():
    folder = pretrained("sentence-transformers/all-MiniLM-L6-v2")
    model, inputs = transformers.AutoModel.from_pretrained(folder), tokens(folder, TEXT.split(". "))

    def embeddings(run):
        return (run(**inputs)[0] * inputs["attention_mask"][..., None]).sum(1)

    quantized = embeddings(braze.compile(model, quantize="int8", fallback=False))
    cosines = torch.cosine_similarity(quantized, embeddings(model))
    print(f"{len(cosines)} cosines: least {cosines.min():.4f}, mean {cosines.mean():.4f}")
    assert 0.99 <= cosines.min() < 1


@slow
@torch.no_grad()
def test_int8_weights_keep_the_perplexity():
    folder = pretrained("distilbert/distilgpt2")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    ids = tokens(folder, [TEXT])["input_ids"]

    def perplexity(run):
        return float(run(ids, labels=ids, use_cache=False).loss.exp())

    before = perplexity(model)
    after = perplexity(braze.compile(model, quantize="int8-weights", fallback=False))
    print(f"perplexity of {ids.numel()} tokens: {before:.3f}, then {after:.3f}")
    assert before != after < 1.02 * before
