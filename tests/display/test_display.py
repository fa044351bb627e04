"""What a notebook shows of Tensors, Lowereds, Executables and Profiles."""

import html.parser
import importlib.util
import re
from pathlib import Path

import numpy as np
import pytest

import tinytrt as tp
from tinytrt.display import graph, listing, repeats

for package in ("jinja2", "matplotlib", "pygments", "pygraphviz"):
    pytest.importorskip(package)

MATRIX = tp.InputInfo((8, 8), tp.float32)
MARKUP = r"""<x-y z="1">&amp;\N'{{7*7}}]"""


class Page(html.parser.HTMLParser):
    """The tags of a page, and the pieces of text under each of its tabs."""

    def __init__(self, shown):
        super().__init__()
        self.tags, self.tabs, self.source = [], {"": []}, shown._repr_html_()
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        tag = self.tags[-1][0] if self.tags else ""
        if tag == "label" and self.tags[-2][1].get("type") == "radio" and text.strip():
            self.tabs[text] = []
        elif tag not in ("style", "summary"):
            self.tabs[next(reversed(self.tabs))].append(text)

    def text(self, tab=""):
        return "".join(self.tabs[tab])

    def count(self, kind):
        return sum(kind in attributes.get("class", "").split() for _, attributes in self.tags)


def layers(x, count):
    for _ in range(count):
        x = tp.softmax(tp.relu(x @ x), 1)
    return x


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64, np.bool_])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3), (40, 50)])
def test_tensors_print_as_arrays_do(dtype, shape):
    array = np.random.default_rng(0).normal(0, 9, shape).astype(dtype)
    values = np.array2string(array, separator=", ", prefix="tensor(")
    facts = f"dtype={np.dtype(dtype)}, device=cpu, shape={shape}"
    assert repr(tp.Tensor(array)) == f"tensor({values}, {facts})"


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_90"])
def test_the_tabs_hold_every_stage_and_the_source(target, capfd):
    lowered = tp.lower(layers, args=[MATRIX, 12], target=target)
    page = Page(lowered)
    assert list(page.tabs)[1:] == ["Graph", "Fusion", "Workspace", *lowered.stages, "source"]
    for tab, text in [*((s, lowered.ir(s)) for s in lowered.stages), ("source", lowered.source)]:
        assert page.text(tab).split() == text.split()
    assert all(f"<summary>{kernel.name}: " in page.source for kernel in lowered.kernels)
    assert page.count("kt") and capfd.readouterr() == ("", "")


def test_a_kernel_is_a_group_of_expressions_with_the_reason_that_it_ends(device):
    page = Page(tp.compile(layers, args=[MATRIX, 1]))
    assert (page.count("kernel"), page.count("op"), page.count("edge")) == (2, 3, 6)
    assert {"x", "matmul", "float32[8, 8]"} <= set(page.tabs["Graph"])
    for tab in ("Graph", "Fusion"):
        assert "matrix product" in page.text(tab) and "it is a result" in page.text(tab)
    assert "tp.relu(x @ x)" in page.tabs["Fusion"]
    assert "float32[8, 8]: 256 bytes at offset 0, launches 0 to 1" in page.tabs["Workspace"]


def test_twelve_layers_are_drawn_once():
    page = Page(tp.lower(layers, args=[MATRIX, 12]))
    assert page.count("kernel") == 2 and "× 12: launches 0 to 23" in page.tabs["Graph"]
    assert page.count("life") == 2 and "× 12" in page.tabs["Workspace"]
    assert re.search(r"<summary>1[01] &#215; the \d+ ops above", page.source)


def test_the_inputs_of_folded_layers_are_not_drawn():
    def chain(x, weights):
        for weight in weights:
            x = tp.tanh(x @ weight)
        return x

    assert Page(tp.lower(chain, args=[MATRIX, [MATRIX] * 12])).count("end") == 3


@pytest.mark.parametrize(
    ("keys", "found"),
    [
        ("e" + "qqqamn" * 12 + "z", [(1, 6, 12)]),
        ("ababab" + "x" + "cdecde", [(0, 2, 3), (7, 3, 2)]),
        ("aaaaaa", [(0, 1, 6)]),
        ("abcaab", []),
        ("", []),
    ],
)
def test_repeats(keys, found):
    assert repeats.find(keys, worth=3) == found


def test_every_kind_of_launch_is_drawn(device):
    both = tp.custom_op("both", result_types=lambda x: [x, x], cpu=lambda x: (x, x))

    def function(x, rows):
        first, second = both(tp.cumsum(x[rows], 1))
        heads = first[None, None]
        mixed = tp.scaled_dot_product_attention(heads, heads, heads)
        return x, mixed, tp.sort(second, 1), tp.update_slice(x, first[:2], (1, 0))

    page = Page(tp.compile(function, args=[MATRIX, tp.InputInfo((8,), tp.int32)]))
    for word in ("lookup", "cumsum", "custom op", "softmax, matmul", "sort", "4 results"):
        assert word in page.text("Graph")


def test_a_program_with_no_launches_is_shown():
    fast = tp.compile(lambda x: x, args=[tp.InputInfo((2,), tp.float32, donate=True)])
    assert "launches: 0" in Page(fast).text()
    assert "0.0 µs" in Page(fast.profile(tp.ones((2,)))).text()


def test_what_is_too_large_is_cut_with_a_note(monkeypatch):
    monkeypatch.setattr(graph, "MOST_KERNELS", 1)
    monkeypatch.setattr(listing, "_MOST_SHOWN", 500)
    page = Page(tp.lower(lambda x: layers(x, 1) @ x[:, :3], args=[MATRIX]))
    assert page.count("kernel") == 1 and "the last 2 kernels" in page.text("Graph")
    assert re.search(r"… and [\d,]+ more lines", page.text("source"))


def test_pages_need_no_network_and_no_script():
    fast = tp.compile(layers, args=[MATRIX, 2])
    for page in (Page(fast), Page(fast.profile(tp.ones((8, 8))))):
        assert not {"script", "link", "img", "iframe"} & {tag for tag, _ in page.tags}
        links = [v for _, each in page.tags for k, v in each.items() if k.endswith(("href", "src"))]
        assert all(link.startswith("#") for link in links)
        assert not re.search(r"@import|url\((?!#)", page.source) and page.source.isascii()


def test_two_pages_in_a_notebook_keep_their_tabs_apart():
    lowered = tp.lower(tp.relu, args=[MATRIX])
    groups = [{each["name"] for _, each in Page(lowered).tags if "name" in each} for _ in "12"]
    assert len(groups[0]) == 1 and groups[0] != groups[1]


def test_the_users_names_stay_text(tmp_path):
    path = tmp_path / f"{MARKUP}.py"
    path.write_text(
        f"def function(d):\n    return tp.softmax(d[{MARKUP!r}], 1) @ tp.ones((8, 8))\n"
    )
    scope = {"tp": tp}
    exec(compile(path.read_text(), path, "exec"), scope)
    info = tp.InputInfo((tp.NamedDimension(MARKUP, 1, 4, 8), 8), tp.float32)
    fast = tp.compile(scope["function"], args=[{MARKUP: info, "\x01\n😀": MATRIX}])
    profile = fast.profile({MARKUP: tp.ones((4, 8)), "\x01\n😀": tp.ones((8, 8))})
    page, table = Page(fast), Page(profile)
    assert "x-y" not in {tag for tag, _ in page.tags + table.tags}
    assert f"{MARKUP}.py:2" in page.tabs["Graph"]
    assert "".join(f"float32[{MARKUP}, 8]".split()) in "".join(page.text("Graph").split())
    assert MARKUP in page.text("Fusion") and f"{MARKUP} = 4" in page.text("Workspace")
    assert page.text("fused").split() == fast.lowered.ir("fused").split()
    assert f"{MARKUP}.py:2" in table.text()


def test_an_onnx_models_lines_are_its_nodes():
    onnx = pytest.importorskip("onnx")
    model = onnx.load(Path(__file__).parents[1] / "models/bert/old.onnx")
    model.graph.node[-1].name = MARKUP
    module = tp.from_onnx(model)
    axes = {d.dim_param for each in model.graph.input for d in each.type.tensor_type.shape.dim}
    infos = module.input_infos(**dict.fromkeys(axes - {""}, 4))
    fast = tp.compile(module, args=infos)
    profile = fast.profile(*(tp.ones(each.shape_bounds.opt, each.dtype) for each in infos))
    lines = {line for kernel in profile.kernels for line in kernel.lines}
    assert MARKUP in lines and lines <= {node.name for node in model.graph.node}
    assert MARKUP in Page(fast).tabs["Graph"]


def test_a_profile_is_a_table_and_a_roofline(device, tmp_path):
    profile = tp.compile(layers, args=[MATRIX, 2]).profile(tp.ones((8, 8)))
    page = Page(profile)
    for kernel in profile.kernels:
        assert kernel.name in page.tabs[""] and re.search(rf"{kernel.name}, [\d.]+%", page.text())
    assert re.search(r"memory, [\d,.]+ GB/s", page.text()) and "FLOP per byte" in page.text()
    profile.save_roofline(tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    for path, cause in [("plot", ".png, .svg or .pdf"), ("no/plot.svg", "Could not save")]:
        with pytest.raises(tp.TinyTRTError, match=cause):
            profile.save_roofline(tmp_path / path)


def test_without_the_extra_there_is_plain_text_and_the_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    fast = tp.compile(tp.relu, args=[MATRIX])
    for shown in (fast, fast.lowered, fast.profile(tp.ones((8, 8)))):
        text = Page(shown).text()
        assert text.startswith(repr(shown)) and re.search(r"pip install .*\[display\]", text)
