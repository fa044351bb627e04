"""A vision transformer names what is in a picture: `python -m examples.vit cat.jpg`."""

import tinytrt as tp
from examples.checkpoint import frozen
from examples.classification import main

REPOSITORY = "google/vit-base-patch16-224"


def linear(checkpoint, name):
    outputs, inputs = checkpoint.arrays[f"{name}.weight"].shape
    return checkpoint.fill(tp.Linear(inputs, outputs), name)


def layer_norm(checkpoint, name):
    config = checkpoint.config
    return checkpoint.fill(tp.LayerNorm(config["hidden_size"], eps=config["layer_norm_eps"]), name)


class Block(tp.Module):
    def __init__(self, checkpoint, prefix):
        self.heads = checkpoint.config["num_attention_heads"]
        self.attention_norm = layer_norm(checkpoint, f"{prefix}.layernorm_before")
        self.projections = [
            linear(checkpoint, f"{prefix}.attention.attention.{name}")
            for name in ("query", "key", "value")
        ]
        self.merge = linear(checkpoint, f"{prefix}.attention.output.dense")
        self.mlp_norm = layer_norm(checkpoint, f"{prefix}.layernorm_after")
        self.up = linear(checkpoint, f"{prefix}.intermediate.dense")
        self.down = linear(checkpoint, f"{prefix}.output.dense")

    def forward(self, x):
        normal, by_head = self.attention_norm(x), (*x.shape[:2], self.heads, -1)
        q, k, v = (project(normal).reshape(by_head).transpose(1, 2) for project in self.projections)
        x = x + self.merge(
            tp.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(x.shape)
        )
        return x + self.down(tp.gelu(self.up(self.mlp_norm(x))))


class ViT(tp.Module):
    """Pictures [batch, 3, size, size] to logits [batch, classes]."""

    def __init__(self, checkpoint):
        config = checkpoint.config
        patch = [config["patch_size"]] * 2
        patches = tp.Conv(3, config["hidden_size"], patch, stride=patch)
        self.patches = checkpoint.fill(patches, "vit.embeddings.patch_embeddings.projection")
        self.summary = frozen(checkpoint.take("vit.embeddings.cls_token"))
        self.positions = frozen(checkpoint.take("vit.embeddings.position_embeddings"))
        self.blocks = [
            Block(checkpoint, f"vit.encoder.layer.{i}") for i in range(config["num_hidden_layers"])
        ]
        self.norm = layer_norm(checkpoint, "vit.layernorm")
        self.classifier = linear(checkpoint, "classifier")

    def forward(self, pixels):
        patches = self.patches(pixels).flatten(2).transpose(1, 2)
        summary = tp.expand(self.summary, (pixels.shape[0], -1, -1))
        x = tp.concatenate([summary, patches], dim=1) + self.positions
        for block in self.blocks:
            x = block(x)
        return self.classifier(self.norm(x[:, 0]))


if __name__ == "__main__":
    main(ViT, REPOSITORY)
