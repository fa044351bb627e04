"""The `tinytrt` command. `opt` is tested with the pipelines."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tinytrt as tp
from tinytrt.runtime import gpu
from tinytrt.tools import cli

onnx = pytest.importorskip("onnx")

ROOT = Path(__file__).parents[2]
MODEL = """
<ir_version: 10, opset_import: ["" : 21]>
lookup (int64[batch, length] ids, float[batch, length, 2] "shift.1")
    => (float[batch, length, 2] file, float[batch, 1, 2] total)
<float[3, 2] table = {1, 2, 3, 4, 5, 6}, int64[1] axes = {1}>
{ rows = Gather(table, ids)  file = Add(rows, "shift.1")  total = ReduceSum(file, axes) }
"""
IDS, SHIFT = np.array([[2, 0, 1]]), np.full((1, 3, 2), 0.5, np.float32)
ROWS = np.arange(1, 7, dtype=np.float32).reshape(3, 2)[IDS] + SHIFT
EXPECTED = {"file": ROWS, "total": ROWS.sum(1, keepdims=True)}
DOUBLE = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.add %x, %x : tensor<2xf32>
  return %0 : tensor<2xf32>
}"""


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Runs a command line among the files above, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(MODEL), "model.onnx")
    np.save("ids.npy", IDS)
    np.save("shift.npy", SHIFT)
    np.savez("inputs.npz", ids=IDS, **{"shift.1": SHIFT})
    save_file({"ids": IDS, "shift.1": SHIFT}, "inputs.safetensors")

    def run(line, status=0):
        try:
            got = cli.main(shlex.split(line))
        except SystemExit as exit:
            got = exit.code
        out, err = capsys.readouterr()
        assert got == status, err
        return json.loads(out) if "--json" in line else err if status else out

    return run


def assert_expected(results):
    np.testing.assert_equal(dict(results), EXPECTED)


def test_compile_saves_one_executable_for_all_sizes(shell, device):
    found = shell("compile model.onnx --shape ids=1x1..512 --json")
    assert found["axes"] == [{"name": "length", "bounds": [1, 256, 512]}]
    assert found["inputs"][1] == {"name": "shift.1", "dtype": "float32", "shape": [1, "length", 2]}
    assert found["device"].startswith(device) and found["weights_bytes"] == 24
    shell("run model.ttrt -i inputs.npz -o out.npz")
    assert_expected(np.load("out.npz"))
    fast = tp.Executable.load("model.ttrt")
    fast.update_weights({"table": np.zeros((3, 2), np.float32)})
    assert fast(IDS[:, :1], SHIFT[:, :1])["total"].tolist() == [[[0.5, 0.5]]]


@pytest.mark.parametrize(
    "inputs",
    [
        "-i inputs.safetensors",
        "-i ids.npy -i shift.npy",
        "-i shift.npy -i ids=ids.npy",
        "-i shift.1=inputs.npz --input ids=inputs.safetensors",
    ],
)
def test_run_takes_each_kind_of_file(shell, inputs):
    shell(f"run model.onnx {inputs} -o out.safetensors")
    assert_expected(load_file("out.safetensors"))


def test_run_agrees_with_onnx_runtime_on_an_exported_model(shell):
    runtime = pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(path := str(ROOT / "tests/models/bert/new.onnx"))
    inputs = {each.name: np.array([[1, 0, 1, 1, 1]]) for each in session.get_inputs()}
    np.savez("in.npz", **inputs)
    shell(f"compile {path} --shape {next(iter(inputs))}=1..2x2..8 -o bert.ttrt")
    shell("run bert.ttrt -i in.npz -o out.npz")
    for output, expected in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        np.testing.assert_allclose(np.load("out.npz")[output.name], expected, atol=1e-5)


def test_arrays_convert_only_if_no_value_changes(shell):
    np.save("ids.npy", IDS.astype(">i2"))
    np.save("shift.npy", np.asfortranarray(SHIFT, np.float64))
    shell("run model.onnx -i ids.npy -i shift.npy -o out.npz")
    assert_expected(np.load("out.npz"))
    for ids in (IDS + 0.5, np.full((1, 3), 2**64 - 1, np.uint64), IDS.astype(str)):
        np.save("ids.npy", ids)
        assert "do not convert exactly" in shell("run model.onnx -i ids.npy -i shift.npy", 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_stablehlo_text_is_a_model_too(shell, encoding):
    Path("double.mlir").write_text(DOUBLE, encoding, newline="\r\n")
    np.save("x.npy", np.array([1.5, np.inf], np.float32))
    assert shell("run double.mlir -i x.npy --json")["outputs"][0]["values"] == [3, "inf"]
    assert re.match(r"output =\n.*3\., +inf", shell("run double.mlir -i x.npy"))
    shell("run double.mlir -i x.npy -o y.npy")
    assert np.load("y.npy").tolist() == [3, np.inf]


def test_containers_sizes_donation_and_narrow_types(shell, device):
    def step(state, position, scale):
        cache = tp.update_slice(state["cache"], state["rows"][1] * scale, (position,))
        return cache, {"narrow": cache.cast(tp.bfloat16)}

    cache, row = tp.InputInfo((3,), tp.float32, donate=True), tp.InputInfo((1,), tp.float32)
    args = [{"cache": cache, "rows": ["baked", row]}, tp.DimensionInputInfo((0, 1, 2)), 2]
    tp.compile(step, args=args).save("step.bin")
    np.savez("in.npz", **{"state.cache": np.zeros(3), "state.rows[1]": np.ones(1)})
    for name, load, narrow in [("o.npz", np.load, "f4"), ("o.safetensors", load_file, "bfloat16")]:
        shell(f"run step.bin -i in.npz -i position=2 -o {name}")
        results = load(name)
        assert results["output[0]"].tolist() == results["output[1].narrow"].tolist() == [0, 0, 2]
        assert results["output[1].narrow"].dtype == getattr(ml_dtypes, narrow, narrow)
    assert shell("bench step.bin --warmup 0 --duration 0 --iterations 3 --json")["calls"] == 3


def test_results_whose_names_are_spelled_alike_are_all_kept(shell):
    tp.compile(lambda x: {1: x, "1": -x}, args=[tp.InputInfo((), tp.int32)]).save("both.ttrt")
    outputs = shell("run both.ttrt -i x=7 --json")["outputs"]
    assert {each["name"]: each["values"] for each in outputs} == {"1": 7, "1_": -7}


def test_bench_reports_the_sizes_that_it_ran(shell, device):
    shell("compile model.onnx --axis batch=1..4..8 --axis length=1..16")
    quick = "--warmup 0 --duration 0 --iterations 4"
    found = shell(f"bench model.ttrt --axis length=5 {quick} --profile --trace t.json --json")
    assert [each["shape"] for each in found["inputs"]] == [[4, 5], [4, 5, 2]]
    assert found["calls"] == 4 and 0 < found["min_seconds"] <= found["median_seconds"]
    traced = [e["name"] for e in json.loads(Path("t.json").read_text())["traceEvents"] if "ts" in e]
    assert traced == [each["name"] for each in found["kernels"]] != []
    text = shell(f"bench model.onnx -i ids.npy {quick} --profile")
    assert re.search(r"(?s)shift.1 +float32 +1x3x2\n.*median +[\d.]+ .?s\n.*GFLOP/s", text)


def test_inspect_shows_what_is_known(shell):
    assert re.search(r"ids +int64 +batch x length", shell("inspect model.onnx"))
    sized = "inspect model.onnx --shape ids=2x1..9"
    found = shell(f"{sized} --json")
    assert found["outputs"][1] == {"name": "total", "dtype": "float32", "shape": [2, 1, 2]}
    assert found["launches"] == sum(each["launches"] for each in found["kernels"]) > 0
    assert shell(f"{sized} -O0 --json")["launches"] > found["launches"]
    shell("compile model.onnx --shape ids=2x1..9")
    assert shell("inspect model.ttrt --json") == found
    assert "__global__" in shell("inspect model.ttrt --target cuda:sm_90 --source")
    lowered = tp.Executable.load("model.ttrt").lowered
    assert shell("inspect model.ttrt --stage bufferized") == lowered.ir("bufferized")


def test_inspect_writes_a_page_or_names_the_extra(shell, monkeypatch):
    line = "inspect model.onnx --shape ids=1x3 --html page.html"
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pygraphviz", None)
        assert re.search(r"pip install .*\[display\]", shell(line, 1))
    pytest.importorskip("pygraphviz")
    shell(line)
    assert "<svg" in Path("page.html").read_text()


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "required: COMMAND"),
        ("compile open.mlir", 1, "needs sizes.\n  hint: give them as in --shape "),
        ("compile absent.onnx", 1, "There is no file absent.onnx"),
        ("compile ids.npy", 1, "a model is an .onnx file"),
        ("compile model.onnx --shape ids=1,3", 2, "'1,3' is not N, MIN..MAX"),
        ("compile model.onnx --shape 1x3", 2, "not of the form"),
        ("compile model.onnx --shape ids=1x9..2", 2, "must not fall"),
        ("compile model.onnx --shape id=1x3", 1, "no input 'id'; it has ids, shift.1"),
        ("compile model.onnx --axis n=1", 1, "no dynamic axis 'n'; it has batch, length"),
        ("compile model.onnx --shape ids=3", 1, "must have the shape batch x length, but has 3"),
        ("compile model.onnx --shape shift.1=1x3x4", 1, "but has 1x3x4"),
        ("compile model.onnx --shape ids=1x3 --axis length=4", 1, "4 in --axis, but 3 in ids"),
        ("compile model.onnx --shape ids=1x3 --shape ids=1x4", 1, "given twice"),
        ("compile model.onnx --shape ids=1x3 -o model.onnx", 1, "would overwrite the model"),
        ("compile model.onnx --shape ids=1x3 -o no/folder.ttrt", 1, "Could not save"),
        ("compile model.onnx --shape ids=1x3 --device tpu", 1, "A device is 'cpu'"),
        ("compile small.ttrt", 1, "compiled already"),
        ("run small.ttrt -i inputs.npz", 1, "must be from 1 to 2, but is 3"),
        ("run model.onnx -i ids.npy", 1, "also needs shift.1"),
        ("run model.onnx -i inputs.npz -i ids.npy", 1, "but got 3 arrays"),
        ("run model.onnx -i inputs.npz -o out.npy", 1, "holds one array"),
        ("run model.onnx -i inputs.npz -o out.csv", 1, "is not an .npy, .npz or"),
        ("run model.onnx -i other=inputs.npz", 1, "has no array 'other'"),
        ("run model.onnx -i cut.npz", 1, "cut.npz cannot be read"),
        ("run model.onnx -i cut.safetensors", 1, "cut.safetensors cannot be read"),
        ("run model.onnx -i pickled.npy", 1, "pickled.npy cannot be read"),
        ("run model.onnx -i far.npy -i shift.npy", 1, "out of range"),
        ("bench model.onnx -i far.npy --duration 0", 1, "out of range"),
        ("bench small.ttrt --duration nan", 2, "not a number of seconds"),
        ("bench small.ttrt --threads 0", 2, "not a positive"),
        ("inspect cut.ttrt", 1, "damaged"),
        ("inspect small.ttrt --axis length=2", 1, "fixed when it was compiled"),
        ("inspect open.mlir --source", 1, "needs sizes"),
    ],
)
def test_mistakes_are_explained(shell, line, status, message):
    shell("compile model.onnx --shape ids=1x1..2 -o small.ttrt")
    for whole in map(Path, ("small.ttrt", "inputs.npz", "inputs.safetensors")):
        whole.with_stem("cut").write_bytes(whole.read_bytes()[:-9])
    Path("open.mlir").write_text(DOUBLE.replace("<2x", "<?x"))
    np.save("pickled.npy", np.array([{}]))
    np.save("far.npy", IDS + 5)
    error = shell(line, status)
    assert message in error and "Traceback" not in error and "^^" not in error


def test_a_model_compiles_with_no_sizes_and_keeps_its_dotted_names(shell):
    shell("compile model.onnx -o shell.ttrt")
    tp.compile(tp.from_onnx("model.onnx")).save("python.ttrt")
    for path in ("shell.ttrt", "python.ttrt"):
        for inputs in ("-i inputs.npz", "-i shift.1=shift.npy -i ids.npy"):
            outputs = shell(f"run {path} {inputs} --json")["outputs"]
            assert [x["values"] for x in outputs] == [x.tolist() for x in EXPECTED.values()]
    timed = shell("bench python.ttrt --shape shift.1=2x5x2 --duration 0 --warmup 0 --json")
    assert timed["inputs"][0]["shape"] == [2, 5]


def test_even_a_fault_of_ours_has_no_traceback(shell, monkeypatch):
    monkeypatch.setattr(cli.inspect, "run", lambda _: 1 / 0)
    assert shell("inspect model.onnx", 1).startswith("tinytrt inspect: error: ZeroDivisionError")


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_the_examples_in_the_help_parse(shell, name):
    examples = re.findall(r"(?m)(?:^  |\| )tinytrt ([^|\n]*)", shell(f"{name} --help"))
    parsed = [cli._parser().parse_args(shlex.split(each)).command for each in examples]
    assert name in parsed


def test_stablehlo_errors_name_the_file(shell):
    for old, new in [("stablehlo.add", "stablehlo.odd"), ("%x, %x", "%x, %y"), ("return", "(")]:
        Path("broken.mlir").write_text(DOUBLE.replace(old, new))
        for command in ("inspect", "compile", "opt"):
            assert re.search(r"broken\.mlir:[23]", shell(f"{command} broken.mlir", status=1))


def test_doctor_checks_the_device_in_use(shell, device):
    found = shell("doctor --json")
    assert found["device"].startswith(device) and found["check"] == "passed"
    assert found["why_not_the_gpu"] == ("TINYTRT_DEVICE is cpu." if device == "cpu" else None)


def doctor(prelude, **settings):
    settings = {k: v for k, v in os.environ.items() if k != "TINYTRT_DEVICE"} | settings
    code = (
        f"import sys; from tinytrt.tools import cli; from tinytrt.runtime import gpu; {prelude}\n"
    )
    command = [sys.executable, "-c", f"{code}sys.exit(cli.main(['doctor', '--json']))"]
    done = subprocess.run(command, env=settings, cwd=ROOT, capture_output=True, text=True)
    return done.returncode, json.loads(done.stdout), done.stderr


def test_doctor_says_why_not_the_gpu():
    status, found, _ = doctor("gpu.has_driver = lambda: False")
    assert status == 0 and found["why_not_the_gpu"].startswith("No NVIDIA driver")
    status, found, errors = doctor("gpu.has_driver = lambda: True; sys.modules['cupy'] = None")
    assert (status, found["device"], errors) == (0, "cpu", "")
    assert re.search(r"(?s)needs CuPy.*pip install .*\[cuda\]", found["why_not_the_gpu"])


@pytest.mark.skipif(gpu.has_driver(), reason="there is a driver")
def test_doctor_fails_if_the_gpu_that_was_asked_for_is_missing():
    status, found, errors = doctor("", TINYTRT_DEVICE="gpu")
    assert (status, found["check"]) == (1, "failed")
    assert "no NVIDIA driver" in errors or "needs CuPy" in errors
