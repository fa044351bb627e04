"""Views, profiles and comparisons name their parts by the paths of modules."""

import numpy as np
import pytest

import tinytrt as tp
from tests.display.test_display import MARKUP, MATRIX, Page
from tests.support import normal, seeded
from tinytrt.ir.text.scanner import NamedLocation


def encoder(layers):
    pytest.importorskip("tokenizers")
    from examples import minilm

    config = {
        "hidden_size": 192, "intermediate_size": 768, "layer_norm_eps": 1e-12, "vocab_size": 50,
        "max_position_embeddings": 128, "num_attention_heads": 3, "num_hidden_layers": layers,
        "type_vocab_size": 2,
    }  # fmt: skip
    model = minilm.Encoder(config)
    model.initialize_dummy_parameters()
    return tp.lower(model, args=minilm.token_inputs(128))


def test_a_twelve_layer_encoder_is_one_closed_layer_and_under_500_kb():
    page = Page(encoder(12))
    assert len(page.source) < 500_000
    assert "layers.0" in page.source and "× 12, to layers.11" in page.tabs["Graph"]
    assert "layers.0.query" in page.tabs["Graph"] and "layers.1.query" not in page.text("Graph")
    opened = ["open" in given for tag, given in page.tags if given.get("class") == "module"]
    assert opened == [False, True, False]  # the embedding's norm, the layers, the first layer


class Block(tp.Module):
    def __init__(self):
        self.up, self.down = tp.Linear(8, 32), tp.Linear(32, 8)

    def forward(self, x):
        return x + self.down(self.up(x).relu())


def blocks(*names):
    return seeded(tp.Sequential({name: Block() for name in names}))


def test_a_profile_names_and_sums_modules_after_saving_too(tmp_path):
    fast = tp.compile(blocks("0", "1"), args=[MATRIX])
    fast.save(tmp_path / "blocks.ttrt")
    for each in (fast, tp.Executable.load(tmp_path / "blocks.ttrt")):
        profile = each.profile(normal(8, 8))
        assert [kernel.module for kernel in profile.kernels] == ["0.up", "0.down", "1.up", "1.down"]
        assert all(line.startswith("test_modules.py:") for line in profile.kernels[0].lines)
        assert "*.up" in repr(profile) and len(profile.kernels[0]) == 6
        first, second = (summed := profile.by_module(1)).kernels
        assert (first.name, first.launches, second.name) == ("0", 2, "1")
        assert first.flops == sum(kernel.flops for kernel in profile.kernels[:2])
        assert summed.seconds == pytest.approx(profile.seconds)
        assert repr(summed).splitlines()[1].startswith("module")


def test_paths_start_at_a_module_that_is_an_argument_or_owns_the_method():
    class Model(tp.Module):
        def __init__(self):
            self.first, self.second = Block(), Block()

        def half(self, x):
            return self.second(x)

    model = seeded(Model())
    for function, args in [(model.half, [MATRIX]), (Model.half, [model, MATRIX])]:
        profile = tp.compile(function, args=args).profile(normal(8, 8))
        assert [kernel.module for kernel in profile.kernels] == ["second.up", "second.down"]


def test_a_comparison_names_and_sums_modules():
    class Scale(tp.Module):
        def __init__(self, factor):
            self.factor = factor

        def forward(self, x):
            return x * self.factor

    model = tp.Sequential({"calm": Scale(2.0), "deep": tp.Sequential(Scale(300.0), Scale(300.0))})
    report = tp.compare(model, np.ones(4, np.float16))
    assert "in: deep.1" in report.overflow and "test_modules.py" in report.overflow
    assert {path: each.overflows for path, each in report.by_module().items()} == {
        "calm": 0, "deep.0": 0, "deep.1": 1,
    }  # fmt: skip
    assert list(summed := report.by_module(1)) == ["calm", "deep"]
    assert summed["calm"].difference == 0 and "test_modules.py" in repr(summed)


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("/encoder/layer.3/attention/self/MatMul_1", "encoder.layer.3.attention.self"),
        ("/layer1/layer1.0/conv1/Conv", "layer1.0.conv1"),
        ("model/dense/BiasAdd", "model.dense"),
        ("MatMul_17", ""),
        ("blocks.2.mlp (my (old) model.py:12)", "blocks.2.mlp"),
    ],
)
def test_the_module_in_a_nodes_name(name, module):
    assert NamedLocation(name).module == module


def test_a_modules_name_stays_text():
    fast = tp.compile(blocks(MARKUP, *"abcdef"), args=[MATRIX])
    profile = fast.profile(normal(8, 8))
    for page in (Page(fast), Page(profile), Page(profile.by_module(1))):
        assert "x-y" not in {tag for tag, _ in page.tags} and "&lt;x-y" in page.source
