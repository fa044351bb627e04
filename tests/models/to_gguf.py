"""Writes a Llama's checkpoint as GGUF, in float32, for llama.cpp to read or to quantize."""

import gguf

from examples.checkpoint import Checkpoint


def write(path, source):
    checkpoint, writer = Checkpoint(source), gguf.GGUFWriter(path, "llama")
    config = checkpoint.config
    heads = {"q": config["num_attention_heads"], "k": config["num_key_value_heads"]}
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q"])
    writer.add_head_count_kv(heads["k"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    _add_tokenizer(writer, checkpoint.json("tokenizer.json"))
    if config["eos_token_id"] is not None:
        writer.add_eos_token_id(config["eos_token_id"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name in list(checkpoint.arrays):
        weight = checkpoint.take(name)
        if count := heads.get(name.split(".")[-2].removesuffix("_proj")):
            # llama.cpp rotates neighbours, where transformers rotates a head's two halves.
            halves = weight.reshape(count, 2, -1, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer, tokenizer):
    words, kinds = tokenizer["model"], gguf.TokenType
    tokens = sorted(words["vocab"], key=words["vocab"].get)
    special = {each["content"] for each in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if x in special else kinds.NORMAL for x in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in words["merges"]])
    writer.add_add_bos_token(False)
