"""all-MiniLM-L6-v2, a BERT encoder that turns sentences into vectors, written on tinytrt."""

import math

import numpy as np
from tokenizers import Tokenizer

import tinytrt as tp
from examples.checkpoint import Checkpoint, frozen
from examples.hub import download

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"

# From the checkpoint's names to ours.
RENAMES = {
    "embeddings.word_embeddings": "words",
    "embeddings.position_embeddings": "positions",
    "embeddings.token_type_embeddings": "token_types",
    "embeddings.LayerNorm": "norm",
    "encoder.layer": "layers",
    "attention.self.": "",
    "attention.output.dense": "merge",
    "attention.output.LayerNorm": "attention_norm",
    "intermediate.dense": "up",
    "output.dense": "down",
    "output.LayerNorm": "output_norm",
}


class Layer(tp.Module):
    def __init__(self, config):
        width, eps = config["hidden_size"], config["layer_norm_eps"]
        self.heads = config["num_attention_heads"]
        self.query, self.key, self.value, self.merge = (tp.Linear(width, width) for _ in range(4))
        self.attention_norm = tp.LayerNorm(width, eps=eps)
        self.up = tp.Linear(width, config["intermediate_size"])
        self.down = tp.Linear(config["intermediate_size"], width)
        self.output_norm = tp.LayerNorm(width, eps=eps)

    def forward(self, x, penalty):
        batch, length, width = x.shape
        size = width // self.heads
        q, k, v = (
            project(x).reshape((batch, length, self.heads, size)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        weights = tp.softmax(q @ k.transpose(2, 3) * (1 / math.sqrt(size)) + penalty, dim=-1)
        context = (weights @ v).transpose(1, 2).reshape(x.shape)
        x = self.attention_norm(x + self.merge(context))
        return self.output_norm(x + self.down(tp.gelu(self.up(x))))


class Encoder(tp.Module):
    """Token ids and a mask, both [batch, length], to a vector for each token."""

    def __init__(self, config):
        width = config["hidden_size"]
        self.words = tp.Embedding(config["vocab_size"], width)
        self.positions = tp.Embedding(config["max_position_embeddings"], width)
        self.token_types = tp.Embedding(config["type_vocab_size"], width)
        self.norm = tp.LayerNorm(width, eps=config["layer_norm_eps"])
        self.layers = [Layer(config) for _ in range(config["num_hidden_layers"])]

    def forward(self, ids, mask):
        length = ids.shape[1]
        x = self.norm(self.words(ids) + self.token_types.weight[0] + self.positions.weight[:length])
        penalty = tp.where(mask[:, None, None, :] == 0, -1e30, 0.0)
        for layer in self.layers:
            x = layer(x, penalty)
        return x


def embed(encoder, ids, mask):
    """A unit vector for each sentence: the direction of the mean of its tokens."""
    total = tp.sum(encoder(ids, mask) * mask.cast(tp.float32)[:, :, None], dim=1)
    return total * tp.rsqrt(tp.sum(total * total, dim=1, keepdim=True))


def token_inputs(longest=512):
    batch = tp.NamedDimension("batch", 1, 1, 256)
    length = tp.NamedDimension("length", 1, min(128, longest), longest)
    return [tp.InputInfo((batch, length), tp.int64)] * 2


def load_encoder():
    checkpoint = Checkpoint(REPOSITORY)
    encoder, weights = Encoder(checkpoint.config), {}
    for name, array in checkpoint.arrays.items():
        for theirs, ours in RENAMES.items():
            name = name.replace(theirs, ours)
        weights[name] = frozen(array)
    encoder.load_state_dict({name: weights[name] for name in encoder.state_dict()})
    return encoder


def tokenize(sentences):
    """Ids and a mask, padded to the longest sentence."""
    tokenizer = Tokenizer.from_file(download(REPOSITORY, "tokenizer.json"))
    tokenizer.no_padding()
    rows = [tokenizer.encode(sentence).ids for sentence in sentences]
    ids, mask = np.zeros((2, len(rows), max(map(len, rows))), np.int64)
    for number, row in enumerate(rows):
        ids[number, : len(row)], mask[number, : len(row)] = row, 1
    return ids, mask
