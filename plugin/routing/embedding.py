"""The sentence embeddings under the crisis detector."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
# The head's weights fit exactly these files.
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_FILES = ("onnx/model_quantized.onnx", "tokenizer.json")
_MAX_TOKENS = 96


def fetch(*, download: bool) -> list[str]:
    from huggingface_hub import hf_hub_download

    return [
        hf_hub_download(REPOSITORY, name, revision=REVISION, local_files_only=not download)
        for name in _FILES
    ]


class Embedder:
    def __init__(self) -> None:
        """Load from the local cache. This blocks, and raises if the files were never fetched."""
        import onnxruntime
        from tokenizers import Tokenizer

        model, tokenizer = fetch(download=False)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._tokenizer = Tokenizer.from_file(tokenizer)
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MAX_TOKENS)

    def __call__(self, text: str) -> NDArray[np.float32]:
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
        mean: NDArray[np.float32] = self._session.run(None, inputs)[0][0].mean(axis=0)
        return mean / np.float32(np.linalg.norm(mean))
