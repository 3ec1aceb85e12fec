"""The real models: downloaded or exported once into .models/ (or $WORKBENCH_MODELS)."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(os.environ.get("WORKBENCH_MODELS", ".models"))

# name: (Hugging Face repository, file in it)
PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_q8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
# name: (Hugging Face repository, the transformers class that loads it)
EXPORTED = {
    "resnet50": ("microsoft/resnet-50", "AutoModelForImageClassification"),
    "distilgpt2": ("distilbert/distilgpt2", "AutoModelForCausalLM"),
    "distilgpt2_dynamo": ("distilbert/distilgpt2", "AutoModelForCausalLM"),
}
NAMES = ("minilm", "minilm_q8", "resnet50", "distilgpt2", "distilgpt2_dynamo", "piper")

Feeds = dict[str, Any]


def model_path(name: str) -> Path:
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        (_download if name in PUBLISHED else _export)(name, unfinished)
        unfinished.replace(path)
    return path


def feeds(name: str) -> list[Feeds]:
    """Two sets of inputs of different shapes. The first is the one that is timed."""
    rng = np.random.default_rng(0)
    if name == "resnet50":
        return [{"pixel_values": rng.standard_normal((n, 3, 224, 224), np.float32)} for n in (1, 2)]
    if name == "piper":
        return [_phonemes(rng, length) for length in (25, 41)]
    return [_tokens(rng, shape, name.startswith("minilm")) for shape in ((1, 128), (3, 17))]


def _phonemes(rng: np.random.Generator, length: int) -> Feeds:
    no_noise = np.array([0, 1, 0], np.float32)  # so that two runs can be compared
    ids = rng.integers(3, 60, (1, length))
    return {"input": ids, "input_lengths": np.array([length]), "scales": no_noise}


def _tokens(rng: np.random.Generator, shape: tuple[int, int], with_types: bool) -> Feeds:
    made = {
        "input_ids": rng.integers(1000, 20000, shape),
        "attention_mask": np.ones(shape, "int64"),
    }
    made["attention_mask"][-1, -5:] = 0
    if with_types:
        made["token_type_ids"] = np.zeros(shape, "int64")
    return made


def _download(name: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(*PUBLISHED[name]), path)


def _export(name: str, path: Path) -> None:
    """Export with the exporter's own optimisations off, and batch and length left free."""
    import torch
    import transformers

    repository, loader = EXPORTED[name]
    example = feeds(name)[1]

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.m = getattr(transformers, loader).from_pretrained(repository)
            self.m.config.use_cache = False

        def forward(self, *tensors: Any) -> Any:
            return self.m(**dict(zip(example, tensors, strict=True))).logits

    free = {0: "batch"} if name == "resnet50" else {0: "batch", 1: "seq"}
    options: dict[str, Any] = {"input_names": list(example), "output_names": ["logits"]}
    if name.endswith("_dynamo"):
        options.update(dynamo=True, opset_version=18, optimize=False, external_data=False)
        options["dynamic_shapes"] = ((free,) * len(example),)
    else:
        options.update(dynamo=False, opset_version=17, do_constant_folding=False)
        options["dynamic_axes"] = dict.fromkeys([*example, "logits"], free)
    tensors = tuple(torch.from_numpy(array) for array in example.values())
    with torch.no_grad():
        torch.onnx.export(Logits().eval(), tensors, path, **options)
