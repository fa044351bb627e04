"""What the text generators share: the key-value cache, the two loops, and the command line."""

import argparse
import sys

import numpy as np
from tokenizers.decoders import DecodeStream

import tinytrt as tp
from examples.checkpoint import Checkpoint
from examples.gguf_file import GGUFCheckpoint, GGUFError
from examples.hub import DownloadError
from examples.matrices import round_inputs

STORAGE = {dtype.name: dtype for dtype in (tp.float32, tp.bfloat16, tp.int8, tp.int4)}


def heads(x, size):
    """From [length, heads * size] to [heads, length, size]."""
    return x.reshape((x.shape[0], x.shape[1] // size, size)).transpose(0, 1)


def attend(q, k, v, cache, position):
    """Causal attention for the tokens from `position` on. Also gives the cache with them added."""
    cache = [
        tp.update_slice(old, new, (0, position, 0)) for old, new in zip(cache, (k, v), strict=True)
    ]
    length = q.shape[1]
    keys, values = (each[:, : position + length] for each in cache)
    rows, columns = (tp.iota((length, keys.shape[1]), dim, tp.int32) for dim in (0, 1))
    context = tp.scaled_dot_product_attention(q, keys, values, columns <= rows + position)
    return context.transpose(0, 1).reshape((length, -1)), cache


class Generator:
    """Compiles a model twice, for the prompt and for one token. Both read the same weights."""

    def __init__(self, model, capacity):
        self.capacity, self.layers = capacity, len(model.blocks)
        self.cache_shape = (model.cache_heads, capacity, model.head_size)
        cache = [[tp.InputInfo(self.cache_shape, tp.float32, donate=True)] * 2] * self.layers

        def step(ids, position, cache):
            logits, cache = model(ids, position, cache)
            return tp.argmax(logits, dim=1), cache

        prompt = tp.InputInfo([(1, min(32, capacity), capacity)], tp.int32)
        position = tp.DimensionInputInfo((0, capacity // 2, capacity - 1))
        self.prefill = tp.compile(lambda ids, cache: step(ids, 0, cache), args=[prompt, cache])
        self.decode = tp.compile(step, args=[tp.InputInfo([1], tp.int32), position, cache])

    def __call__(self, prompt):
        """Yields the likeliest next token, until the cache is full."""
        cache = [[tp.zeros(self.cache_shape) for _ in "kv"] for _ in range(self.layers)]
        token, cache = self.prefill(tp.Tensor(prompt, tp.int32), cache)
        yield token.item()
        for position in range(len(prompt), self.capacity):
            token, cache = self.decode(token, position, cache)
            yield token.item()


def sample(key, logits, temperature=1.0, top_k=None, top_p=1.0):
    """Draws a token for each row of logits. A temperature of 0 takes the likeliest.

    It keeps the `top_k` likeliest tokens, and of those the fewest whose chances reach `top_p`.
    """
    if temperature == 0:
        return tp.argmax(logits, dim=1)
    if top_k is None and top_p == 1:
        return tp.random.categorical(key, logits / temperature)
    count = logits.shape[1] if top_k is None else min(top_k, logits.shape[1])
    best, tokens = tp.topk(logits / temperature, count, dim=1)
    if top_p < 1:
        chances = tp.softmax(best, dim=1)
        best = tp.where(tp.cumsum(chances, 1) - chances < top_p, best, -np.inf)
    return tokens[tp.arange(logits.shape[0], dtype=tp.int32), tp.random.categorical(key, best)]


def compile_sampler(model, capacity, end=None, **settings):
    """Compiles the whole generation as one program, from a prompt and a key to the new tokens.

    It stops after the token `end`, or when the cache is full. The settings are those of `sample`.
    """

    def step(ids, position, cache, key):
        logits, cache = model(ids, position, cache)
        last = position + ids.shape[0]
        return sample(tp.random.fold_in(key, last), logits, **settings), cache

    def generate(prompt, key):
        def goes_on(state):
            position, token, _, _ = state
            return position < capacity if end is None else (position < capacity) & (token != end)

        def decode(state):
            position, token, tokens, cache = state
            at = tp.DimensionSize(position, max=capacity - 1)
            token, cache = step(token, at, cache, key)
            return position + 1, token, tp.update_slice(tokens, token, [at + 1]), cache

        shape, start = (model.cache_heads, capacity, model.head_size), prompt.shape[0]
        token, cache = step(prompt, 0, [[tp.zeros(shape)] * 2 for _ in model.blocks], key)
        tokens = tp.update_slice(tp.zeros([capacity + 1], tp.int32), token, [start])
        position = tp.cast(start, tp.uint32)  # Unsigned, so that no slice can count from the end.
        position, _, tokens, _ = tp.while_loop(goes_on, decode, (position, token, tokens, cache))
        return tokens[start : tp.DimensionSize(position, max=capacity) + 1]

    prompt = tp.InputInfo([(1, min(32, capacity), capacity)], tp.int32)
    return tp.compile(generate, args=[prompt, tp.InputInfo([2], tp.uint32)])


def main(model_class, repository, prompt, template="{}"):
    parser = argparse.ArgumentParser(description=f"Generates text with {repository}.")
    parser.add_argument("prompt", nargs="?", default=prompt)
    parser.add_argument(
        "--model", default=repository, help="a hub repository, a folder, or a .gguf"
    )
    parser.add_argument("--weights", choices=STORAGE, default="float32")
    parser.add_argument("--round-inputs", action="store_true", help="of quantized layers, to int8")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    sampling = parser.add_argument_group("sampling", "Any of the first three turns it on.")
    sampling.add_argument("--temperature", type=float, help="1 by default; 0 is greedy")
    sampling.add_argument("--top-k", type=int, help="keep this many of the likeliest tokens")
    sampling.add_argument("--top-p", type=float, help="keep the fewest with this much probability")
    sampling.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    given = {"temperature": args.temperature, "top_k": args.top_k, "top_p": args.top_p}
    settings = {name: value for name, value in given.items() if value is not None}
    temperature, top_k, top_p = (settings.get(name, 1) for name in given)
    if not (0 <= temperature < np.inf and top_k > 0 and 0 < top_p <= 1 and 0 <= args.seed < 2**32):
        parser.error("needs --temperature ≥ 0, --top-k ≥ 1, --top-p in (0, 1] and a 32-bit --seed")
    is_gguf = args.model.endswith(".gguf")
    if is_gguf and not getattr(model_class, "reads_gguf", False):
        parser.error("only a Llama can be read from a GGUF file")
    try:
        checkpoint = (GGUFCheckpoint if is_gguf else Checkpoint)(args.model)
        tokenizer, model = checkpoint.tokenizer(), model_class(checkpoint, STORAGE[args.weights])
    except (DownloadError, GGUFError, tp.TinyTRTError) as error:
        sys.exit(str(error))
    if args.round_inputs:
        round_inputs(model)
    ids = tokenizer.encode(template.format(args.prompt)).ids
    if not ids or not 0 < args.tokens <= model.longest - len(ids) + 1:
        parser.error(f"needs a prompt and new tokens, {model.longest} at most together")
    capacity, end = len(ids) + args.tokens - 1, checkpoint.config["eos_token_id"]
    if settings:
        generate = compile_sampler(model, capacity, end, **settings)
        tokens = generate(tp.Tensor(ids, tp.int32), tp.random.key(args.seed)).tolist()
    else:
        tokens = Generator(model, capacity)(ids)
    stream = DecodeStream(skip_special_tokens=True)
    for token in tokens:
        if token == end:
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()
