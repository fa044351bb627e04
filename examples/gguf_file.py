"""A Llama from one of llama.cpp's GGUF files, with its weights as the file has quantized them."""

import gguf
import ml_dtypes
import numpy as np
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from examples.checkpoint import Checkpoint
from examples.matrices import Quantized

SETTINGS = {
    "hidden_size": "llama.embedding_length",
    "max_position_embeddings": "llama.context_length",
    "num_attention_heads": "llama.attention.head_count",
    "num_hidden_layers": "llama.block_count",
    "num_key_value_heads": "llama.attention.head_count_kv",
    "rms_norm_eps": "llama.attention.layer_norm_rms_epsilon",
    "rope_theta": "llama.rope.freq_base",
}
ROTATED = {"attn_q": "num_attention_heads", "attn_k": "num_key_value_heads"}


class GGUFError(Exception):
    """Its message is one line, ready to print."""


class GGUFCheckpoint(Checkpoint):
    """It has the settings and the names of transformers. `take` may give a `Quantized` matrix."""

    def __init__(self, path):
        self.source = str(path)
        try:
            reader = gguf.GGUFReader(path)
        except (OSError, ValueError, IndexError) as error:
            raise GGUFError(f"Could not read {path} as GGUF: {error}") from None
        self.fields = reader.fields
        if (kind := self.field("general.architecture")) != "llama" or reader.byte_order != "I":
            raise GGUFError(f"{path} holds a {kind}, and not a Llama in this machine's byte order.")
        self.tensors = {each.name: each for each in reader.tensors}
        if "rope_freqs.weight" in self.tensors or "llama.rope.scaling.type" in self.fields:
            raise GGUFError(f"{path} scales its rotary embedding, which this example does not.")
        self.config = {name: self.field(key) for name, key in SETTINGS.items()}
        end = self.fields.get("tokenizer.ggml.eos_token_id")
        self.config["eos_token_id"] = end and end.contents()
        self.names = gguf.get_tensor_name_map(
            gguf.MODEL_ARCH.LLAMA, self.config["num_hidden_layers"]
        )

    def field(self, key):
        if key not in self.fields:
            raise GGUFError(f"{self.source} has no {key}.")
        return self.fields[key].contents()

    def __contains__(self, name):
        return self.names.get_name(name, [".weight"]) in self.tensors

    def take(self, name):
        if name not in self:
            raise GGUFError(f"{self.source} has no {name}.")
        tensor = self.tensors.pop(self.names.get_name(name, [".weight"]))
        data = np.asarray(tensor.data)
        if setting := ROTATED.get(tensor.name.split(".")[-2]):
            # llama.cpp rotates neighbours, where transformers rotates a head's two halves.
            pairs = data.reshape(self.config[setting], -1, 2, data.shape[1])
            data = pairs.swapaxes(1, 2).reshape(data.shape)
        return decode(data, tensor.tensor_type)

    def tokenizer(self):
        kind = self.field("tokenizer.ggml.model"), self.field("tokenizer.ggml.pre")
        if kind not in (("gpt2", "smollm"), ("gpt2", "gpt-2")):
            raise GGUFError(f"{self.source} has a {'/'.join(kind)} tokenizer, which is not known.")
        tokens, merges, types = (
            self.field(f"tokenizer.ggml.{key}") for key in ("tokens", "merges", "token_type")
        )
        numbers = {token: number for number, token in enumerate(tokens)}
        tokenizer = Tokenizer(models.BPE(numbers, [tuple(each.split(" ")) for each in merges]))
        digits = [pre_tokenizers.Digits(individual_digits=True)] if kind[1] == "smollm" else []
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*digits, as_bytes])
        tokenizer.decoder = decoders.ByteLevel()
        special = (x for x, of in zip(tokens, types, strict=True) if of == gguf.TokenType.CONTROL)
        tokenizer.add_special_tokens([AddedToken(each, special=True) for each in special])
        return tokenizer


def decode(data, kind):
    """A matrix of a type in `DECODERS` stays quantized. Anything else becomes float32."""
    if kind.name not in DECODERS or data.ndim != 2:
        return np.array(gguf.dequantize(data, kind), np.float32)
    _, nbytes = gguf.GGML_QUANT_SIZES[kind]
    return DECODERS[kind.name](data.reshape(len(data), -1, nbytes))


# Each decoder takes bytes of the shape [rows, blocks, bytes of a block].


def _fields(data, bits, run):
    """For each row: the lowest field of each of `run` bytes, then their next fields, and so on."""
    shifts = np.arange(0, 8, bits, np.uint8)[:, None]
    return (data.reshape(len(data), -1, 1, run) >> shifts & (1 << bits) - 1).reshape(len(data), -1)


def _flat(data, dtype):
    return np.ascontiguousarray(data).view(dtype).reshape(len(data), -1)


def _int4(unsigned):
    """Each field, less 8."""
    return (unsigned ^ 8).view(ml_dtypes.int4)


def _q4_0(data):
    return Quantized(_int4(_fields(data[..., 2:], 4, 16)), _flat(data[..., :2], "f2"))


def _q5_0(data):
    steps = _fields(data[..., 6:], 4, 16) | _fields(data[..., 2:6], 1, 1) << 4
    return Quantized(steps.view("i1") - 16, _flat(data[..., :2], "f2"))


def _q8_0(data):
    return Quantized(_flat(data[..., 2:], "i1"), _flat(data[..., :2], "f2"))


def _with_minima(steps, zero, data):
    """Eight blocks have a scale and a minimum of six bits each, and share a float16 for either."""
    first, second, rest = np.split(data[..., 4:16], 3, -1)

    def six_bits(own, low, top):
        fields = np.concatenate([own & 63, low | own >> 6 << 4], -1)
        return Quantized(_flat(fields, "u1"), _flat(top, "f2"))

    scale = six_bits(first, rest & 15, data[..., :2])
    return Quantized(steps, scale, zero, six_bits(second, rest >> 4, data[..., 2:4]))


def _q4_k(data):
    return _with_minima(_int4(_fields(data[..., 16:], 4, 32)), -8, data)


def _q5_k(data):
    steps = _fields(data[..., 48:], 4, 32) | _fields(data[..., 16:48], 1, 32) << 4
    return _with_minima(steps, None, data)


def _q6_k(data):
    steps = _fields(data[..., :128], 4, 64) | _fields(data[..., 128:192], 2, 32) << 4
    scale = Quantized(_flat(data[..., 192:208], "i1"), _flat(data[..., 208:], "f2"))
    return Quantized(steps.view("i1") - 32, scale)


# llama.cpp mixes the last three into a file of Q4_K, for some layers and for rows that 256 does not
# divide. They take a byte for each weight here.
DECODERS = {
    "Q4_0": _q4_0, "Q8_0": _q8_0, "Q4_K": _q4_k, "Q5_0": _q5_0, "Q5_K": _q5_k, "Q6_K": _q6_k
}  # fmt: skip
