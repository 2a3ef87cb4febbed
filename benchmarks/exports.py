"""Exports the real models of the benchmark `real_models`. It needs torch and transformers.

usage: python -m benchmarks.exports DIR
"""

import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

DOWNLOADS = {
    "minilm.onnx": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_quantized.onnx": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper.onnx": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


class _Block(torch.nn.Module):
    """ResNet's basic block, with timm's names for its weights."""

    def __init__(self, given: int, width: int) -> None:
        super().__init__()
        stride = 1 if given == width else 2
        self.conv1, self.bn1 = torch.nn.Conv2d(given, width, 3, stride, 1, bias=False), torch.nn.BatchNorm2d(width)
        self.conv2, self.bn2 = torch.nn.Conv2d(width, width, 3, 1, 1, bias=False), torch.nn.BatchNorm2d(width)
        shortcut = [torch.nn.Conv2d(given, width, 1, stride, bias=False), torch.nn.BatchNorm2d(width)]
        self.downsample = torch.nn.Sequential(*shortcut[: 2 * (stride - 1)])

    def forward(self, x: Any) -> Any:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())) + self.downsample(x)).relu_()


class ResNet18(torch.nn.Module):
    """timm itself would need torchvision."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = torch.nn.Conv2d(3, 64, 7, 2, 3, bias=False), torch.nn.BatchNorm2d(64)
        for number, (given, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
            self.add_module(f"layer{number}", torch.nn.Sequential(_Block(given, width), _Block(width, width)))
        self.fc = torch.nn.Linear(512, 1000)
        self.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))

    def forward(self, image: Any) -> Any:
        x = torch.nn.functional.max_pool2d(self.bn1(self.conv1(image)).relu_(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


class _FirstOutput(torch.nn.Module):
    """A saved program cannot hold the classes that transformers returns."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any) -> Any:
        return self.model(x)[0]


class _WithCache(torch.nn.Module):
    """A decoder whose cache goes in and out as plain tensors."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any, position_ids: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        # transformers' own mask has a ConstantOfShape of a scalar in it, which TVM 0.27 cannot import.
        total = attention_mask.shape[1]
        is_earlier = torch.arange(total)[None] <= torch.arange(total - input_ids.shape[1], total)[:, None]
        mask = torch.where(is_earlier & attention_mask[:, None, None].bool(), 0.0, torch.finfo(torch.float32).min)
        logits = self.model(input_ids, attention_mask=mask, position_ids=position_ids, past_key_values=cache).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def _export_decoder(path: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", attn_implementation="eager")
    parts = [f"{layer}.{kind}" for layer in range(model.config.n_layer) for kind in ("key", "value")]
    past, present = ([f"{prefix}.{part}" for part in parts] for prefix in ("past_key_values", "present"))
    tokens, total = {0: "batch_size", 1: "sequence_length"}, "past_sequence_length + sequence_length"
    axes = {
        "input_ids": tokens,
        "attention_mask": {0: "batch_size", 1: total},
        "position_ids": tokens,
        "logits": tokens,
    }
    axes |= {name: {0: "batch_size", 2: "past_sequence_length" if name in past else total} for name in past + present}
    examples = (torch.ones(2, 3).long(), torch.ones(2, 7).long(), torch.arange(4, 7).expand(2, 3))
    torch.onnx.export(
        _WithCache(model).eval(),
        (*examples, *(torch.zeros(2, 12, 4, 64) for _ in past)),
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *past],
        output_names=["logits", *present],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, source in DOWNLOADS.items():
        shutil.copyfile(hf_hub_download(*source), folder / name)
    _export_decoder(folder / "distilgpt2.onnx")
    batch = ({0: torch.export.Dim("batch", max=64)},)
    resnet = torch.export.export(ResNet18().eval(), (torch.zeros(2, 3, 224, 224),), dynamic_shapes=batch)
    torch.export.save(resnet, folder / "resnet18.pt2")
    vit = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    whisper = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    for name, model, dims in (("vit", vit, (1, 3, 224, 224)), ("whisper_encoder", whisper, (1, 80, 3000))):
        torch.export.save(torch.export.export(_FirstOutput(model).eval(), (torch.zeros(dims),)), folder / f"{name}.pt2")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
