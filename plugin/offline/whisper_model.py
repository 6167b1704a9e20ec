"""Fetches OpenAI's Whisper weights and converts them for CTranslate2, without torch."""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import platformdirs

REPOSITORY = "openai/whisper-base"
_FILES = ("config.json", "generation_config.json", "tokenizer.json", "model.safetensors")


def cache_folder() -> Path:
    return platformdirs.user_cache_path("livekit-plugins-pickup", ensure_exists=True)


def model_folder() -> Path:
    """The converted model, which is made on first use."""
    from filelock import FileLock
    from huggingface_hub import hf_hub_download

    folder = cache_folder() / "whisper-base-int8"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            print(f"Fetching and converting {REPOSITORY} (290 MB, once)...", file=sys.stderr)
            files = {name: Path(hf_hub_download(REPOSITORY, name)) for name in _FILES}
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                (target := Path(scratch, "model")).mkdir()
                _convert(files, target)
                target.rename(folder)
    return folder


class _Weights:
    """Fills CTranslate2's layers from tensors that are named as Transformers names them."""

    def __init__(self, path: Path) -> None:
        from safetensors.numpy import load_file

        self.tensors = {k.removeprefix("model."): v for k, v in load_file(path).items()}

    def dense(self, layer: Any, *names: str) -> None:
        import numpy as np

        matrices = [self.tensors[f"{name}.weight"] for name in names]
        biases = [
            self.tensors.get(f"{name}.bias", np.zeros(len(matrix), matrix.dtype))
            for name, matrix in zip(names, matrices, strict=True)
        ]
        layer.weight, layer.bias = np.concatenate(matrices), np.concatenate(biases)

    def norm(self, layer: Any, name: str) -> None:
        layer.gamma, layer.beta = self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"]

    def attention(self, layer: Any, name: str, *groups: str) -> None:
        for linear, group in zip(layer.linear, (*groups, "out"), strict=True):
            self.dense(linear, *(f"{name}.{part}_proj" for part in group.split()))
        self.norm(layer.layer_norm, f"{name}_layer_norm")

    def stack(self, stack: Any, side: str) -> None:
        stack.position_encodings.encodings = self.tensors[f"{side}.embed_positions.weight"]
        self.norm(stack.layer_norm, f"{side}.layer_norm")
        for number, block in enumerate(stack.layer):
            name = f"{side}.layers.{number}"
            self.attention(block.self_attention, f"{name}.self_attn", "q k v")
            if side == "decoder":
                self.attention(block.attention, f"{name}.encoder_attn", "q", "k v")
            self.dense(block.ffn.linear_0, f"{name}.fc1")
            self.dense(block.ffn.linear_1, f"{name}.fc2")
            self.norm(block.ffn.layer_norm, f"{name}.final_layer_norm")


def _convert(files: dict[str, Path], target: Path) -> None:
    from ctranslate2.specs import WhisperSpec
    from tokenizers import Tokenizer

    shape, decoding = (json.loads(files[name].read_bytes()) for name in _FILES[:2])
    sides = ("encoder", "decoder")
    spec = WhisperSpec(*(shape[f"{s}_{n}"] for s in sides for n in ("layers", "attention_heads")))
    weights = _Weights(files["model.safetensors"])
    for side in sides:
        weights.stack(getattr(spec, side), side)
    for name in ("conv1", "conv2"):
        weights.dense(getattr(spec.encoder, name), f"encoder.{name}")
    embeddings = weights.tensors["decoder.embed_tokens.weight"]
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = embeddings

    spec.config.suppress_ids = decoding["suppress_tokens"]
    spec.config.suppress_ids_begin = decoding["begin_suppress_tokens"]
    spec.config.alignment_heads = decoding["alignment_heads"]
    spec.config.lang_ids = sorted(decoding["lang_to_id"].values())
    tokenizer = Tokenizer.from_file(str(files["tokenizer.json"]))
    tokens = [tokenizer.id_to_token(number) for number in range(tokenizer.get_vocab_size())]
    tokens += [f"<|{step * 0.02:.2f}|>" for step in range(shape["vocab_size"] - len(tokens))]
    spec.register_vocabulary(tokens)
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(target))
    shutil.copyfile(files["tokenizer.json"], target / "tokenizer.json")
