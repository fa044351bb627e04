"""SmolLM2, a Llama, answers a question: `python -m examples.smollm2 "What is a tensor?"`."""

import tinytrt as tp
from examples.generation import attend, heads, main
from examples.matrices import Matrix, embedding_table

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = (
    "<|im_start|>system\n"
    "You are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
    "<|im_start|>user\n{}<|im_end|>\n"
    "<|im_start|>assistant\n"
)


def rms_norm(checkpoint, name):
    config = checkpoint.config
    return checkpoint.fill(tp.RMSNorm(config["hidden_size"], eps=config["rms_norm_eps"]), name)


def rotate(x, cos, sin):
    first, second = tp.split(x, 2, dim=-1)
    return tp.concatenate([first * cos - second * sin, second * cos + first * sin], dim=-1)


class Block(tp.Module):
    def __init__(self, checkpoint, prefix, storage, head_size):
        def matrix(name):
            return Matrix(checkpoint.take(f"{prefix}.{name}_proj.weight"), storage)

        self.head_size = head_size
        self.attention_norm = rms_norm(checkpoint, f"{prefix}.input_layernorm")
        self.query, self.key, self.value, self.merge = (matrix(f"self_attn.{x}") for x in "qkvo")
        self.mlp_norm = rms_norm(checkpoint, f"{prefix}.post_attention_layernorm")
        self.gate, self.up, self.down = (matrix(f"mlp.{x}") for x in ("gate", "up", "down"))

    def forward(self, x, position, turn, cache):
        normal = self.attention_norm(x)
        q, k, v = (
            heads(each(normal), self.head_size) for each in (self.query, self.key, self.value)
        )
        context, cache = attend(rotate(q, *turn), rotate(k, *turn), v, cache, position)
        x = x + self.merge(context)
        normal = self.mlp_norm(x)
        return x + self.down(tp.silu(self.gate(normal)) * self.up(normal)), cache


class SmolLM2(tp.Module):
    """Takes the tokens from `position` on and a cache. Gives the last logits and a new cache."""

    reads_gguf = True

    def __init__(self, checkpoint, storage=tp.float32):
        config = checkpoint.config
        self.longest, self.cache_heads = (
            config["max_position_embeddings"],
            config["num_key_value_heads"],
        )
        self.head_size = config["hidden_size"] // config["num_attention_heads"]
        self.theta = config.get("rope_parameters", config)["rope_theta"]
        self.words = embedding_table(checkpoint.take("model.embed_tokens.weight"), storage)
        self.blocks = [
            Block(checkpoint, f"model.layers.{i}", storage, self.head_size)
            for i in range(config["num_hidden_layers"])
        ]
        self.norm = rms_norm(checkpoint, "model.norm")
        tied = "lm_head.weight" not in checkpoint
        self.head = (
            self.words if tied else embedding_table(checkpoint.take("lm_head.weight"), storage)
        )

    def forward(self, ids, position, cache):
        x, cache = self.hidden(ids, position, cache)
        return self.head(self.norm(x[-1:])), cache

    def hidden(self, ids, position, cache):
        speeds = 1 / self.theta ** (tp.arange(0, self.head_size, 2) / self.head_size)
        angles = tp.outer(tp.arange(ids.shape[0]) + position, speeds)
        turn = tp.cos(angles), tp.sin(angles)
        x, cache = self.words.dense()[ids], list(cache)
        for i, block in enumerate(self.blocks):
            x, cache[i] = block(x, position, turn, cache[i])
        return x, cache


if __name__ == "__main__":
    main(SmolLM2, REPOSITORY, "What does a compiler do?", TEMPLATE)
