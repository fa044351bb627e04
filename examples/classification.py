"""What the image classifiers share: reading a picture, and naming the likeliest classes."""

import argparse
import sys

import numpy as np
from PIL import Image, ImageOps

import tinytrt as tp
from examples.checkpoint import Checkpoint
from examples.hub import DownloadError
from tinytrt.runtime import lfs


def read_picture(path, settings):
    """[1, 3, size, size], prepared as the model's preprocessor_config.json says."""
    lfs.refuse_pointer(path)
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    size, resample = settings["size"], settings.get("resample", Image.Resampling.BILINEAR)
    size = size if isinstance(size, int) else min(size.values())
    if "crop_pct" in settings:
        shorter = int(size / settings["crop_pct"])
        image = image.resize([shorter * n // min(image.size) for n in image.size], resample)
        left, top = ((n - size) // 2 for n in image.size)
        image = image.crop((left, top, left + size, top + size))
    else:
        image = image.resize((size, size), resample)
    pixels = (np.asarray(image) / 255 - settings["image_mean"]) / settings["image_std"]
    return pixels.transpose(2, 0, 1)[None].astype(np.float32)


def top_five(model, pixels):
    """The likeliest classes of one picture, with their probabilities."""
    rank = tp.compile(
        lambda x: tp.topk(tp.softmax(model(x)[0]), 5, dim=0),
        args=[tp.InputInfo(pixels.shape, tp.float32)],
    )
    probabilities, classes = rank(pixels)
    return dict(zip(classes.tolist(), probabilities.tolist(), strict=True))


def main(model_class, repository):
    parser = argparse.ArgumentParser(description=f"Classifies a picture with {repository}.")
    parser.add_argument("picture")
    parser.add_argument("--model", default=repository, help="a repository on the hub, or a folder")
    args = parser.parse_args()
    try:
        checkpoint = Checkpoint(args.model)
        pixels = read_picture(args.picture, checkpoint.json("preprocessor_config.json"))
    except (DownloadError, OSError, tp.TinyTRTError) as error:
        sys.exit(str(error))
    for number, probability in top_five(model_class(checkpoint), pixels).items():
        print(f"{probability:6.1%}  {checkpoint.config['id2label'][str(number)]}")
