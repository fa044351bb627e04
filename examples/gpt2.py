"""GPT-2 continues a text: `python -m examples.gpt2 "Once upon a time" --weights int8`."""

import tinytrt as tp
from examples.checkpoint import frozen
from examples.generation import attend, heads, main
from examples.matrices import Matrix, embedding_table

REPOSITORY = "openai-community/gpt2"


def layer_norm(checkpoint, name):
    config = checkpoint.config
    return checkpoint.fill(tp.LayerNorm(config["n_embd"], eps=config["layer_norm_epsilon"]), name)


class Block(tp.Module):
    def __init__(self, checkpoint, prefix, storage, head_size):
        def matrix(name):  # GPT-2 stores its weights transposed.
            weight, bias = (checkpoint.take(f"{prefix}.{name}.{x}") for x in ("weight", "bias"))
            return Matrix(weight.T, storage, frozen(bias))

        self.head_size = head_size
        self.attention_norm = layer_norm(checkpoint, f"{prefix}.ln_1")
        self.qkv, self.merge = matrix("attn.c_attn"), matrix("attn.c_proj")
        self.mlp_norm = layer_norm(checkpoint, f"{prefix}.ln_2")
        self.up, self.down = matrix("mlp.c_fc"), matrix("mlp.c_proj")

    def forward(self, x, position, cache):
        q, k, v = tp.split(heads(self.qkv(self.attention_norm(x)), self.head_size), 3)
        context, cache = attend(q, k, v, cache, position)
        x = x + self.merge(context)
        return x + self.down(tp.gelu(self.up(self.mlp_norm(x)), approximate="tanh")), cache


class GPT2(tp.Module):
    """Takes the tokens from `position` on and a cache. Gives the last logits and a new cache."""

    def __init__(self, checkpoint, storage=tp.float32):
        config = checkpoint.config
        root = "" if "wte.weight" in checkpoint else "transformer."
        self.longest, self.cache_heads = config["n_positions"], config["n_head"]
        self.head_size = config["n_embd"] // config["n_head"]
        self.words = embedding_table(checkpoint.take(f"{root}wte.weight"), storage)
        self.positions = frozen(checkpoint.take(f"{root}wpe.weight"))
        self.blocks = [
            Block(checkpoint, f"{root}h.{i}", storage, self.head_size)
            for i in range(config["n_layer"])
        ]
        self.norm = layer_norm(checkpoint, f"{root}ln_f")

    def forward(self, ids, position, cache):
        x = self.words.dense()[ids] + self.positions[position : position + ids.shape[0]]
        cache = list(cache)
        for i, block in enumerate(self.blocks):
            x, cache[i] = block(x, position, cache[i])
        return self.words(self.norm(x[-1:])), cache


if __name__ == "__main__":
    main(GPT2, REPOSITORY, "The best thing about compilers is")
