"""Convert a SmolLM2 model folder (bf16 safetensors) to a GGUF file."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Weights = NDArray[np.float32]

# Q8_0 generates several times faster than F16 on a CPU; norms must stay F32.
MATRIX_TYPE = gguf.GGMLQuantizationType.Q8_0
VECTOR_TYPE = gguf.GGMLQuantizationType.F32

# There is no output tensor. The model ties it to the embedding, which llama.cpp assumes
# when the tensor is missing.
MODEL_TENSORS = {"embed_tokens": "token_embd", "norm": "output_norm"}
LAYER_TENSORS = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def read_tensors(path: Path) -> Iterator[tuple[str, Weights]]:
    """Parse safetensors by hand, since its NumPy loader has no bf16."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        header.pop("__metadata__", None)
        data_start = file.tell()
        for name, entry in header.items():
            if entry["dtype"] != "BF16":
                raise ValueError(f"{name} is {entry['dtype']}, expected BF16")
            start, end = entry["data_offsets"]
            file.seek(data_start + start)
            bits = np.frombuffer(file.read(end - start), dtype="<u2")
            # A bf16 is the upper half of an f32.
            widened = (bits.astype(np.uint32) << 16).view(np.float32)
            yield name, widened.reshape(entry["shape"])


def gguf_name(name: str) -> str:
    stem = name.removeprefix("model.").removesuffix(".weight")
    if stem.startswith("layers."):
        _, layer, part = stem.split(".", 2)
        return f"blk.{layer}.{LAYER_TENSORS[part]}.weight"
    return f"{MODEL_TENSORS[stem]}.weight"


def interleave_head_halves(weights: Weights, head_size: int) -> Weights:
    """Reorder Q or K rows for llama.cpp's rotary embedding.

    llama.cpp rotates neighbouring rows together, whereas the source pairs each row
    with the row half a head later. Weights in the wrong order load without any error.
    """
    heads = weights.reshape(-1, head_size, weights.shape[1])
    first, second = np.split(heads, 2, axis=1)
    return np.stack([first, second], axis=2).reshape(weights.shape)


def add_tensors(writer: gguf.GGUFWriter, path: Path, head_size: int) -> None:
    for source_name, weights in read_tensors(path):
        name = gguf_name(source_name)
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            weights = interleave_head_halves(weights, head_size)
        kind = VECTOR_TYPE if weights.ndim == 1 else MATRIX_TYPE
        writer.add_tensor(name, gguf.quantize(weights, kind), raw_dtype=kind)


def add_dimensions(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.__getitem__)
    special = {t["content"] for t in tokenizer["added_tokens"] if t["special"]}

    # These are llama.cpp's names for byte-level BPE and this model's splitting rules.
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [
            gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL
            for token in tokens
        ]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(ids[settings["bos_token"]])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    # The chat template already opens with the BOS token.
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])


def convert(folder: Path, output: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    head_size = config["hidden_size"] // config["num_attention_heads"]

    writer = gguf.GGUFWriter(output, "llama")
    add_dimensions(writer, config)
    add_tokenizer(writer, folder)
    add_tensors(writer, folder / "model.safetensors", head_size)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the downloaded model")
    parser.add_argument("output", type=Path, help="the GGUF file to write")
    args = parser.parse_args()
    convert(args.folder, args.output)


if __name__ == "__main__":
    main()
