"""Files that are whole, damaged or missing, and models that need too much."""

import pytest

import tinytrt as tp
from tests.formats.onnx.judge import assert_agrees, normal, onnx, parse

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


def product():
    proto = parse("(float[2, 40] x) => (float[2, 30] y) { y = Gemm(x, w, b) }")
    arrays = {"w": normal(40, 30), "b": normal(30)}
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in arrays.items())
    return proto


@pytest.fixture
def saved(tmp_path):
    (folder := tmp_path / "a model é").mkdir()
    options = {"save_as_external_data": True, "location": "data", "size_threshold": 0}
    onnx.save(product(), folder / "model.onnx", **options)
    return folder / "model.onnx"


def assert_loads(source):
    assert_agrees(tp.from_onnx(source), product(), {"x": normal(2, 40)})


def assert_refused(source, message):
    with pytest.raises(tp.TinyTRTError, match=message):
        tp.from_onnx(source)


def test_every_kind_of_source_loads(saved):
    for source in (saved, str(saved), product(), product().SerializeToString()):
        assert_loads(source)
    assert_refused(3, "takes a path")


def test_a_download_cache_of_links_loads(saved, tmp_path):
    for name in ("model.onnx", "data"):
        (snapshot := tmp_path / "snapshot").mkdir(exist_ok=True)
        (snapshot / name).symlink_to(saved.with_name(name))
    assert_loads(snapshot / "model.onnx")


def test_weights_survive_their_file(saved):
    model = tp.from_onnx(saved)
    saved.with_name("data").write_bytes(b"")
    assert_agrees(model, product(), {"x": normal(2, 40)})


def test_missing_files_are_named(saved):
    assert_refused(saved.with_name("other.onnx"), "model file .*other.onnx is missing")
    assert_refused(saved.parent, "cannot be read")
    assert_refused(onnx.load(saved, load_external_data=False), "pass the model's path")
    saved.with_name("data").unlink()
    assert_refused(saved, "data file .*data is missing")


@pytest.mark.parametrize("text", [POINTER, "\ufeff" + POINTER.replace("\n", "\r\n")])
def test_git_lfs_pointers_are_recognized(saved, text):
    for path, role in [(saved.with_name("data"), "data"), (saved, "model")]:
        path.write_bytes(text.encode())
        assert_refused(saved, f"{role} file .* is a Git LFS pointer")


def test_a_file_cut_anywhere_is_damaged(saved):
    data = saved.with_name("data")
    data.write_bytes(data.read_bytes()[:-1])
    assert_refused(saved, "data file .* is damaged")
    whole = parse("(float x) => (float y) { y = Neg(x) }")
    del whole.opset_import[1]
    whole = whole.SerializeToString()
    for contents in [*(whole[:end] for end in range(len(whole))), b"<html>Not found</html>"]:
        saved.write_bytes(contents)
        assert_refused(saved, "is damaged, or is not an ONNX model")


def test_damage_inside_is_named():
    proto = product()
    proto.graph.initializer[0].raw_data = b"1234"
    assert_refused(proto, "tensor 'w' is damaged")
    assert_refused(parse("(float x) => (float y) { y = Add(x, z) }"), "reads 'z' before it is made")
    with pytest.raises(tp.TinyTRTError, match="Concat node making 'y' is not valid"):
        tp.from_onnx(parse("(float[1] x) => (float[2] y) { y = Concat(x, x) }"))(normal(1))


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_data_outside_the_folder_is_refused(saved, way):
    outside = saved.with_name("data").rename(saved.parent.with_name("data"))
    saved.with_name("data").symlink_to(outside)
    proto = onnx.load(saved, load_external_data=False)
    location = {"relative": "../data", "absolute": str(outside), "link": "data"}[way]
    proto.graph.initializer[0].external_data[0].value = location
    saved.write_bytes(proto.SerializeToString())
    assert_refused(saved, "outside the model's folder")


def test_all_that_is_unsupported_is_reported_at_once():
    function = """<domain: "local", opset_import: ["" : 21]>
        F (x) => (y) { [deep] y = ImageDecoder(x) }"""
    graph = """(float[2] x, string text, bool flag) => (float[2] y) {
        [one] a = StringSplit(x)  [two] b = StringSplit(x)
        [custom] c = vendor.Magic(x)  d = local.F(x)
        [odd] e = Relu<leak = 1>(x)  [narrow] f = Cast<to = 19>(x)
        y = If(flag) <then_branch = p () => (float[2] t) { [inner] t = StringConcat(x) },
            else_branch = q () => (float[2] x) {}> }"""
    with pytest.raises(tp.TinyTRTError) as caught:
        tp.from_onnx(parse(graph, 21, function))
    for line in [
        "StringSplit: 'one', 'two'",
        "vendor.Magic: 'custom'",
        "ImageDecoder: 'deep'",
        "StringConcat: 'inner'",
        "Relu with the attribute 'leak': 'odd'",
        "the type string: 'text'",
        "the type float8e5m2: 'narrow'",
        "test_files.py",
    ]:
        assert line in str(caught.value)


@pytest.mark.parametrize("opset", [6, 999])
def test_an_opset_that_may_mean_something_else_is_refused(opset):
    assert_refused(
        parse("(float x) => (float y) { y = Add(x, x) }", opset), f"Add of opset {opset}"
    )
