"""Convert a Whisper model folder (f32 safetensors) to whisper.cpp's file format."""

import argparse
import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

Weights = NDArray[np.float32]

MAGIC = 0x67676D6C
F32, F16 = 0, 1

# The file's header holds these values of config.json, in this order.
HEADER_KEYS = [
    "vocab_size",
    "max_source_positions",
    "d_model",
    "encoder_attention_heads",
    "encoder_layers",
    "max_target_positions",
    "d_model",
    "decoder_attention_heads",
    "decoder_layers",
    "num_mel_bins",
]

# These replacements, in this order, turn a tensor's name into whisper.cpp's.
RENAMES = [
    ("model.", ""),
    ("layers", "blocks"),
    ("self_attn", "attn"),
    ("encoder_attn", "cross_attn"),
    ("final_layer_norm", "mlp_ln"),
    ("encoder.layer_norm", "encoder.ln_post"),
    ("layer_norm", "ln"),
    ("q_proj", "query"),
    ("k_proj", "key"),
    ("v_proj", "value"),
    ("out_proj", "out"),
    ("fc1", "mlp.0"),
    ("fc2", "mlp.2"),
    ("embed_positions.weight", "positional_embedding"),
    ("embed_tokens", "token_embedding"),
]


def read_tensors(path: Path) -> Iterator[tuple[str, Weights]]:
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = file.read()
    header.pop("__metadata__", None)
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        yield name, np.frombuffer(data[start:end], np.float32).reshape(entry["shape"])


def write_numbers(file: BinaryIO, *numbers: int) -> None:
    file.write(struct.pack(f"<{len(numbers)}i", *numbers))


def write_vocabulary(file: BinaryIO, ids: dict[str, int]) -> None:
    """Write each token as bytes. vocab.json spells unprintable bytes from U+0100 on."""
    unprintable = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    write_numbers(file, len(ids))
    for token in sorted(ids, key=ids.__getitem__):
        codes = map(ord, token)
        write_numbers(file, len(token))
        file.write(bytes(c if c < 0x100 else unprintable[c - 0x100] for c in codes))


def write_tensor(file: BinaryIO, name: str, weights: Weights) -> None:
    for old, new in RENAMES:
        name = name.replace(old, new)
    is_half = weights.ndim > 1 and "positional" not in name
    if "conv" in name and name.endswith("bias"):
        weights = weights.reshape(-1, 1)
    write_numbers(file, weights.ndim, len(name), F16 if is_half else F32)
    write_numbers(file, *reversed(weights.shape))
    file.write(name.encode() + weights.astype("<f2" if is_half else "<f4").tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    arguments = parser.parse_args()
    config, preprocessor, vocabulary = (
        json.loads((arguments.source / f"{name}.json").read_bytes())
        for name in ["config", "preprocessor_config", "vocab"]
    )
    filters = np.array(preprocessor["mel_filters"], dtype="<f4")
    with arguments.target.open("wb") as file:
        write_numbers(file, MAGIC, *(config[key] for key in HEADER_KEYS), F16)
        write_numbers(file, *filters.shape)
        file.write(filters.tobytes())
        write_vocabulary(file, vocabulary)
        for name, weights in read_tensors(arguments.source / "model.safetensors"):
            write_tensor(file, name, weights)


if __name__ == "__main__":
    main()
