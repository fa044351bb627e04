"""Checks one real model against transformers or ONNX Runtime, as in
`python -m tests.models.full_size example gpt2` or `python -m tests.models.full_size export vit`.
"""

import argparse
import itertools
import sys
import tempfile

import torch
import transformers as hf
from PIL import Image

import tinytrt as tp
from examples import classification, generation, gpt2, resnet, smollm2, vit
from examples.checkpoint import Checkpoint
from tests.formats.onnx.judge import expected, normal, relative_error, tokens
from tests.models.exporting import export

GENERATORS = {"gpt2": (gpt2, gpt2.GPT2), "smollm2": (smollm2, smollm2.SmolLM2)}
CLASSIFIERS = {"resnet": (resnet, resnet.ResNet), "vit": (vit, vit.ViT)}


def theirs(name):
    if name == "whisper":
        return hf.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    kind = hf.AutoModelForCausalLM if name in GENERATORS else hf.AutoModelForImageClassification
    return kind.from_pretrained((GENERATORS | CLASSIFIERS)[name][0].REPOSITORY, dtype=torch.float32)


def check_generator(name):
    example, model_class = GENERATORS[name]
    text = getattr(example, "TEMPLATE", "{}").format("Explain what a compiler does.")
    prompt = hf.AutoTokenizer.from_pretrained(example.REPOSITORY)(text).input_ids
    wanted = theirs(name).generate(torch.tensor([prompt]), max_new_tokens=32, do_sample=False)
    wanted = wanted[0, len(prompt) :].tolist()
    generate = generation.Generator(model_class(Checkpoint(example.REPOSITORY)), 128)
    got = list(itertools.islice(generate(prompt), 32))
    print(f"transformers: {wanted}\ntinytrt:      {got}")
    return got == wanted


def check_classifier(name, picture):
    example, model_class = CLASSIFIERS[name]
    checkpoint = Checkpoint(example.REPOSITORY)
    prepare = hf.AutoImageProcessor.from_pretrained(example.REPOSITORY)
    given = prepare(Image.open(picture).convert("RGB"), return_tensors="pt")
    wanted = theirs(name)(**given).logits[0].topk(5).indices.tolist()
    pixels = classification.read_picture(picture, checkpoint.json("preprocessor_config.json"))
    got = list(classification.top_five(model_class(checkpoint), pixels))
    print(f"transformers: {wanted}\ntinytrt:      {got}")
    return got == wanted


def check_export(name, exporter, folder):
    def inputs(batch):
        if name in GENERATORS:
            return dict(zip(["x", "mask"], tokens(batch, 10 * batch, 40_000), strict=True))
        return {"x": normal(batch, *((80, 3000) if name == "whisper" else (3, 224, 224)))}

    path = f"{folder}/{name}-{exporter}.onnx"
    export(theirs(name), tuple(map(torch.tensor, inputs(2).values())), path, exporter)
    model, lengths = tp.from_onnx(path), {"length": (1, 32, 512)} if name in GENERATORS else {}
    fast = tp.compile(model, args=model.input_infos(batch=(1, 1, 4), **lengths))
    error = relative_error(fast(**inputs(3)).numpy(), expected(path, inputs(3))[0])
    print(f"{name}, {exporter} exporter: error {error:.1e}, {len(fast.lowered.kernels)} launches")
    return error <= 1e-4


@torch.no_grad()
def main(scratch):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["example", "export"])
    parser.add_argument("model", choices=[*GENERATORS, *CLASSIFIERS, "whisper"])
    parser.add_argument("--picture", help="for the example of a classifier")
    parser.add_argument("--exporter", choices=["old", "new"], default="new")
    parser.add_argument("--folder", default=scratch, help="where to keep the export")
    args = parser.parse_args()
    if args.what == "export":
        return check_export(args.model, args.exporter, args.folder)
    if args.model in GENERATORS:
        return check_generator(args.model)
    if args.model not in CLASSIFIERS or not args.picture:
        parser.error("needs a generator, or a classifier and --picture")
    return check_classifier(args.model, args.picture)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(None if main(scratch) else "The results differ.")
