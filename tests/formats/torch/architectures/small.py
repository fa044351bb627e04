"""Makes any model small and seeds its weights, by rules that name no model."""

import contextlib
import itertools
import re

from torch import nn
from torch.overrides import TorchFunctionMode

MOST_WEIGHTS = 40_000_000
LAYERS, VOCABULARY = 2, 256
DEPTH = re.compile(
    r"(.*_)?(n|num)_((?!conv|feat|dense|mtp|nextn|kv_shared)\w+_)?(layers?|blocks)"
    r"|(en|de)coder_layers|depth"
)
BLOCKS_PER_STAGE = re.compile(r"(.*_)?(depths|layers_per_block|num_res_blocks)")
# The first pattern that matches a setting's name gives its greatest value.
WIDTHS = {
    r"(?!type_).*vocab_size.*": VOCABULARY,
    r".*(key_value|kv)_heads?": 2,
    r"(.*_)?(attention_heads|num_heads|n_heads?)": 4,
    r".*head_dim|d_kv|d_head|kv_channels|.*lora_rank": 16,
    r"rotary_dim": 8,
    r".*(intermediate_size|ffn_dim|ffn_hidden_size).*|d_ff|dff|d_inner|n_inner": 96,
    r"hidden_size|hidden_dim|d_model|n_embd|dim|emb(ed)?_dim|embedding_(size|dim)": 64,
    r"(output_hidden|input_embedding|true_hidden)_size|word_embed_proj_dim|d_embed|conv_dim": 64,
    r".*experts_per_tok.*|moe_top_?k|moe_k|top_k_experts": 2,
    r".*(num|n)_(local_|routed_)?experts": 4,
    r"n_group|topk_group|first_k_dense_replace": 1,
    r"max_position_embeddings|n_positions": 512,
    r"sliding_window": 8,
    r"image_size": 64,
}


def settings(given, widths, layers=LAYERS):
    """Those of a configuration's settings that must change to make it shallow and narrow."""
    changed = {}
    limits = {BLOCKS_PER_STAGE: 1} | widths
    for name, value in given.items():
        if limit := next((n for each, n in limits.items() if re.fullmatch(each, name)), None):
            changed[name] = _at_most(value, limit)
        elif DEPTH.fullmatch(name) and "depths" not in given:
            changed[name] = _at_most(value, layers)
        elif name.endswith(("token_id", "_index")) and type(value) is int and value >= VOCABULARY:
            changed[name] = 1
    depth = given.get("num_hidden_layers")
    for name, value in given.items():
        if isinstance(value, list) and "layer" in name and len(value) == depth and depth > layers:
            changed[name] = [value[0], next((x for x in value if x != value[0]), value[0])]
    return {name: value for name, value in changed.items() if value != given[name]}


def _at_most(value, limit):
    if isinstance(value, list | tuple):
        return type(value)(_at_most(each, limit) for each in value)
    return min(value, limit) if type(value) is int else value


def without_repeats(model):
    """Drops each block that repeats an earlier one of its stage."""
    stages = [x for x in model.modules() if isinstance(x, nn.Sequential | nn.ModuleList)]
    for stage in stages:
        seen = set()
        for name, block in list(stage.named_children()):
            # Rates of dropout differ from block to block, and a window's shift is not printed.
            form = re.sub(r"0\.\d+", "", repr(block)), str(getattr(block, "shift_size", None))
            if form in seen and len(list(block.children())) > 1:
                del stage._modules[name]
            seen.add(form)
        if isinstance(stage, nn.ModuleList):
            stage._modules = {str(n): block for n, block in enumerate(stage._modules.values())}
    return model


class Uninitialized(TorchFunctionMode):
    """Skips writes to matrices of weights, so that a model costs nothing until it proves small."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        first = args[0] if args else kwargs.get("tensor")
        writes = re.fullmatch(r"(?!requires_grad)[a-z_]+[a-z]_", function.__name__)
        if writes and isinstance(first, nn.Parameter) and first.ndim > 1:
            return first
        return function(*args, **kwargs)


def seed(model, most=MOST_WEIGHTS):
    """No layer is zero, and each keeps the scale of its input."""
    count = sum(x.numel() for x in itertools.chain(model.parameters(), model.buffers()))
    if count > most:
        raise MemoryError(f"it still has {count:,} weights")
    for name, x in model.named_parameters():
        if not x.is_floating_point():
            continue
        x.data.uniform_(-1, 1)
        if x.squeeze().ndim > 1:
            x.data *= (3 / x[0].numel()) ** 0.5
        elif "bias" in name.rpartition(".")[2]:
            x.data *= 0.02
        else:
            x.data.mul_(0.2).add_(1)


def calibrate(model, *inputs):
    """Gives each batch norm statistics of the scale that reaches it, as training would."""

    def measure(norm, args):
        scale = args[0].square().mean().sqrt()
        norm.running_mean.uniform_(-0.1, 0.1).mul_(scale)
        norm.running_var.uniform_(0.8, 1.2).mul_(scale**2)

    norms = [x for x in model.modules() if getattr(x, "running_var", None) is not None]
    with contextlib.ExitStack() as hooks:
        for norm in norms:
            hooks.enter_context(norm.register_forward_pre_hook(measure))
        model(*inputs)
