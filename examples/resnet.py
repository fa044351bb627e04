"""ResNet-50 names what is in a picture: `python -m examples.resnet cat.jpg`."""

import tinytrt as tp
from examples.classification import main

REPOSITORY = "microsoft/resnet-50"


def convolution(checkpoint, prefix, stride=1):
    """A convolution and its batch norm. The sizes come from the checkpoint's weight."""
    outputs, inputs, *kernel = checkpoint.arrays[f"{prefix}.convolution.weight"].shape
    padding = [(size // 2, size // 2) for size in kernel]
    conv = tp.Conv(inputs, outputs, kernel, (stride, stride), padding, bias=False)
    return tp.Sequential(
        checkpoint.fill(conv, f"{prefix}.convolution"),
        checkpoint.fill(tp.BatchNorm(outputs), f"{prefix}.normalization"),
    )


class Bottleneck(tp.Module):
    def __init__(self, checkpoint, prefix, stride):
        self.narrow, self.middle, self.widen = (
            convolution(checkpoint, f"{prefix}.layer.{i}", step)
            for i, step in enumerate((1, stride, 1))
        )
        self.shortcut = tp.Sequential()
        if f"{prefix}.shortcut.convolution.weight" in checkpoint.arrays:
            self.shortcut = convolution(checkpoint, f"{prefix}.shortcut", stride)

    def forward(self, x):
        return tp.relu(self.widen(tp.relu(self.middle(tp.relu(self.narrow(x))))) + self.shortcut(x))


class ResNet(tp.Module):
    """Pictures [batch, 3, height, width] to logits [batch, classes]."""

    def __init__(self, checkpoint):
        config = checkpoint.config
        self.stem = convolution(checkpoint, "resnet.embedder.embedder", stride=2)
        self.blocks = [
            Bottleneck(
                checkpoint, f"resnet.encoder.stages.{stage}.layers.{i}", 2 if stage and not i else 1
            )
            for stage, depth in enumerate(config["depths"])
            for i in range(depth)
        ]
        classifier = tp.Linear(config["hidden_sizes"][-1], len(config["id2label"]))
        self.classifier = checkpoint.fill(classifier, "classifier.1")

    def forward(self, pixels):
        x = tp.maxpool(tp.relu(self.stem(pixels)), (3, 3), (2, 2), [(1, 1), (1, 1)])
        for block in self.blocks:
            x = block(x)
        return self.classifier(tp.mean(x, dim=(2, 3)))


if __name__ == "__main__":
    main(ResNet, REPOSITORY)
