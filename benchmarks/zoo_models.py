"""The models of PyTorch's domain libraries and of SuperBench, with seeded random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass
class ZooModel:
    module: nn.Module
    # Makes one call of the module, or of what it has been compiled to, and gives tensors.
    call: Callable[[Any], Any]
    # For a pipeline, the attributes that are compiled in its place.
    parts: tuple[str, ...] = ()


ZOO: dict[str, Callable[[bool], ZooModel]] = {}
ONLY_INFERENCE = {"spectrograms"}


def zoo(build: Callable[[bool], ZooModel]) -> Callable[[bool], ZooModel]:
    """`build` is told whether the model will be trained."""
    ZOO[build.__name__] = build
    return build


def with_statistics(model: nn.Module, run: Callable[[], object]) -> nn.Module:
    """With default statistics the activations die out, which would hide errors."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        run()
    return model


def vision(name: str, trains: bool, **settings: Any) -> ZooModel:
    import torchvision

    model = torchvision.models.get_model(name, **settings)
    with_statistics(model, lambda: model(torch.randn(4, 3, 224, 224)))
    images = torch.randn(4 if trains else 1, 3, 224, 224)
    return ZooModel(model, lambda run: run(images))


@zoo
def resnet50(trains: bool) -> ZooModel:
    return vision("resnet50", trains)


@zoo
def densenet121(trains: bool) -> ZooModel:
    return vision("densenet121", trains)


@zoo
def vgg11(trains: bool) -> ZooModel:
    return vision("vgg11", trains)


@zoo
def convnext_tiny(trains: bool) -> ZooModel:
    return vision("convnext_tiny", trains, stochastic_depth_prob=0.0, layer_scale=0.1)


@zoo
def lraspp_segmenter(trains: bool) -> ZooModel:
    return vision("lraspp_mobilenet_v3_large", trains, weights_backbone=None)


@zoo
def ssdlite_detector(trains: bool) -> ZooModel:
    import torchvision

    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=4, detections_per_img=10
    )
    images = list(torch.rand(4, 3, 320, 320))
    boxes = torch.tensor([[20.0, 30, 200, 180], [100, 120, 300, 290]])
    targets = [{"boxes": boxes + k, "labels": torch.tensor([1, 3])} for k in range(len(images))]
    with_statistics(model, lambda: model(images, targets))
    return ZooModel(model, lambda run: run(images, targets) if trains else run(images[:1]))


@zoo
def wav2vec2(_trains: bool) -> ZooModel:
    import torchaudio

    model = torchaudio.models.wav2vec2_base(encoder_attention_dropout=0, encoder_layer_drop=0)
    sound = torch.randn(1, 32000)
    return ZooModel(model, lambda run: run(sound)[0])


@zoo
def conformer(_trains: bool) -> ZooModel:
    import torchaudio

    model = torchaudio.models.Conformer(256, 4, 1024, 6, 31)
    frames, lengths = torch.randn(4, 100, 256), torch.tensor([100, 80, 100, 63])
    return ZooModel(model, lambda run: run(frames, lengths)[0])


@zoo
def spectrograms(_trains: bool) -> ZooModel:
    from torchaudio import transforms

    model = nn.Sequential(transforms.MelSpectrogram(n_mels=64), transforms.AmplitudeToDB())
    sound = torch.randn(8, 80000)
    return ZooModel(model, lambda run: run(sound))


class Roberta(nn.Module):
    """TorchText's architecture. That library has no build for today's PyTorch."""

    PADDING = 1

    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(50265, 768, self.PADDING)
        self.positions = nn.Embedding(514, 768, self.PADDING)
        self.norm = nn.LayerNorm(768)
        layer = nn.TransformerEncoderLayer(768, 12, 3072, 0.0, "gelu", batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 12, enable_nested_tensor=False)

    def forward(self, ids: Tensor) -> Any:
        is_token = ids != self.PADDING
        x = self.tokens(ids) + self.positions(is_token.cumsum(1) * is_token + self.PADDING)
        return self.layers(self.norm(x) * is_token[..., None], src_key_padding_mask=~is_token)


@zoo
def roberta(_trains: bool) -> ZooModel:
    ids = torch.randint(2, 50265, (2, 64))
    ids[1, 50:] = Roberta.PADDING
    return ZooModel(Roberta(), lambda run: run(ids))


@zoo
def torchrec_dlrm(_trains: bool) -> ZooModel:
    import torchrec
    from torchrec.models.dlrm import DLRM

    batch, rows, keys = 512, 10000, [f"feature_{k}" for k in range(8)]
    tables = [torchrec.EmbeddingBagConfig(rows, 64, key, feature_names=[key]) for key in keys]
    model = DLRM(torchrec.EmbeddingBagCollection(tables), 13, [512, 256, 64], [512, 256, 1])
    lengths = torch.randint(20, (len(keys) * batch,))
    ids, dense = torch.randint(rows, (int(lengths.sum()),)), torch.randn(batch, 13)
    sparse = torchrec.KeyedJaggedTensor.from_lengths_sync(keys, ids, lengths)
    return ZooModel(model, lambda run: run(dense, sparse))


@zoo
def stable_diffusion(trains: bool) -> ZooModel:
    """Stable Diffusion's pipeline at a fifth of its width. Only its U-Net is trained."""
    import diffusers
    import transformers

    unet = diffusers.UNet2DConditionModel(
        block_out_channels=(64, 128, 256),
        down_block_types=("CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=128,
        attention_head_dim=2,
    )
    latents, ids = torch.randn(1, 4, 32, 32), torch.randint(1000, (2, 77))
    if trains:
        step, text = torch.tensor([500]), torch.randn(1, 77, 128)
        return ZooModel(unet, lambda run: run(latents, step, text).sample)
    vae = diffusers.AutoencoderKL(
        block_out_channels=(32, 64, 64),
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
    )
    sizes = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 4}
    encoder = transformers.CLIPTextModel(transformers.CLIPTextConfig(**sizes))
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)

    def generate(parts: Any) -> Any:
        pipeline = diffusers.StableDiffusionPipeline(
            parts.vae, None, None, parts.unet, scheduler, None, None, requires_safety_checker=False
        )
        pipeline.set_progress_bar_config(disable=True)
        wanted, unwanted = parts.encoder(ids)[0].chunk(2)
        prompts = {"prompt_embeds": wanted, "negative_prompt_embeds": unwanted}
        return pipeline(
            None, 128, 128, num_inference_steps=3, latents=latents, output_type="pt", **prompts
        ).images

    parts = nn.ModuleDict({"encoder": encoder, "unet": unet, "vae": vae})
    return ZooModel(parts, generate, ("encoder", "unet", "vae.decoder"))


@zoo
def bert(_trains: bool) -> ZooModel:
    import transformers

    model, ids = transformers.BertModel(transformers.BertConfig()), torch.randint(1000, (2, 64))
    return ZooModel(model, lambda run: run(ids).pooler_output)


@zoo
def gpt2(_trains: bool) -> ZooModel:
    import transformers

    model, ids = transformers.GPT2Model(transformers.GPT2Config()), torch.randint(1000, (2, 64))
    return ZooModel(model, lambda run: run(ids, use_cache=False)[0])


class Recurrent(nn.Module):
    """SuperBench's LSTM, with fewer and narrower layers."""

    def __init__(self, kind: Callable[..., nn.Module]) -> None:
        super().__init__()
        self.layers = kind(256, 512, 2, batch_first=True)
        self.classes = nn.Linear(512, 100)

    def forward(self, x: Tensor) -> Any:
        return self.classes(self.layers(x)[0][:, -1])


@zoo
def lstm(_trains: bool) -> ZooModel:
    x = torch.randn(32, 64, 256)
    return ZooModel(Recurrent(nn.LSTM), lambda run: run(x))


@zoo
def gru(_trains: bool) -> ZooModel:
    x = torch.randn(32, 64, 256)
    return ZooModel(Recurrent(nn.GRU), lambda run: run(x))
