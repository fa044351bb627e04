"""Writes the files in this folder: `python -m tests.models.make`. It needs transformers."""

import shutil
import tempfile

import onnx
import torch
import transformers as hf
from safetensors.torch import save_file

from tests.models import FOLDER
from tests.models.exporting import export

LAYERS = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
TOKENS = {"vocab_size": 48, "bos_token_id": None, "eos_token_id": None}


def architectures():
    ids, pixels = torch.randint(48, (2, 7)), torch.randn(2, 3, 32, 32)
    text = (ids, torch.tensor([[1] * 7, [1] * 4 + [0] * 3]))
    gpt2 = hf.GPT2Config(n_embd=16, n_inner=32, n_layer=2, n_head=2, n_positions=48, **TOKENS)
    llama = hf.LlamaConfig(
        **LAYERS | {"num_attention_heads": 4},
        **TOKENS,
        hidden_size=16,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    )
    bert = hf.BertConfig(hidden_size=16, max_position_embeddings=48, vocab_size=48, **LAYERS)
    resnet = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 2], num_labels=10)
    vit = hf.ViTConfig(hidden_size=16, image_size=32, patch_size=8, num_labels=10, **LAYERS)
    whisper = hf.WhisperConfig(
        d_model=16,
        encoder_layers=2,
        encoder_attention_heads=2,
        encoder_ffn_dim=32,
        decoder_layers=0,
        max_source_positions=20,
        num_mel_bins=8,
    )
    yield "gpt2", hf.GPT2LMHeadModel(gpt2), text
    yield "llama", hf.LlamaForCausalLM(llama), text
    yield "bert", hf.BertModel(bert, add_pooling_layer=False), text
    yield "resnet", hf.ResNetForImageClassification(resnet), (pixels,)
    yield "vit", hf.ViTForImageClassification(vit), (pixels,)
    yield "whisper", hf.WhisperModel(whisper).encoder, (torch.randn(2, 8, 40),)


def shake(model):
    """Fresh weights are so small, and norms so neutral, that a wrong layer would hardly show."""
    for name, value in model.state_dict().items():
        if name.endswith("running_var"):
            value.uniform_(0.5, 1.5)
        elif value.is_floating_point():
            value += 0.3 * torch.randn_like(value)


def save_export(model, inputs, path, exporter):
    """As one file, without the exporter's stack traces."""
    with tempfile.TemporaryDirectory() as folder:
        export(model, inputs, f"{folder}/model.onnx", exporter)
        proto = onnx.load(f"{folder}/model.onnx")
    graph = proto.graph
    del graph.value_info[:]
    for each in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        each.ClearField("metadata_props")
        each.ClearField("doc_string")
    onnx.save(proto, path)


def save_checkpoint(model, x, folder):
    """With what transformers computes: logits, and for a generator its greedy tokens."""
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink(missing_ok=True)
    x = x[:1] if model.can_generate() else x
    expected = {"input": x, "logits": model(x).logits}
    if model.can_generate():
        expected["tokens"] = model.generate(x, max_new_tokens=12, do_sample=False)
    save_file(expected, folder / "expected.safetensors")


@torch.no_grad()
def main():
    torch.manual_seed(0)
    for name, model, inputs in architectures():
        folder = FOLDER / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        shake(model.eval())
        if name in ("gpt2", "llama", "resnet", "vit"):
            save_checkpoint(model, inputs[0], folder)
        for exporter in ("old", "new"):
            save_export(model, inputs, folder / f"{exporter}.onnx", exporter)


if __name__ == "__main__":
    main()
