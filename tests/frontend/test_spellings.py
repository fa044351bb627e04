"""Methods, other spellings, and the errors for names that do not exist."""

import inspect
import pickle
import pydoc

import numpy as np
import pytest

import tinytrt as tp
from tests.support import assert_close, f32, info_for, normal

X, INTS = tp.Tensor(normal(2, 3)), tp.Tensor([1, 2, 3])


def test_every_function_of_a_tensor_is_that_same_method():
    functions = {name: f for name in tp.__all__ if inspect.isfunction(f := getattr(tp, name))}
    for name, function in functions.items():
        first = next(iter(inspect.signature(function).parameters.values()))
        takes_one = (
            first.annotation in ("Tensor", "TensorLike") and first.kind < first.VAR_POSITIONAL
        )
        if takes_one and name != "where":
            assert getattr(tp.Tensor, name) is function is pickle.loads(pickle.dumps(function))


def test_help_shows_the_other_keywords():
    assert list(inspect.signature(X.max).parameters) == ["dim", "keepdim", "axis", "keepdims"]
    shown = pydoc.plain(pydoc.render_doc(X.max))
    assert "axis" in shown and "The greatest element" in shown


MISTAKES = {
    "did you mean reshape": lambda: X.rehsape,
    "did you mean softmax": lambda: tp.sofmax,
    "did you mean LayerNorm": lambda: tp.layernorm,
    "did you mean normal": lambda: tp.random.normel,
    "did you mean weight": lambda: tp.Linear(2, 3).weights,
    "did you mean first": lambda: tp.Sequential({"first": tp.relu}).frist,
    "did you mean axis": lambda: X.sum(axs=1),
    "did you mean bias": lambda: tp.Linear(2, 3, bais=False),
    "did you mean input": lambda: tp.compile(tp.relu, args=[f32(2, 3)])(inputs=X),
    "write np.linalg.inv": lambda: tp.linalg.inv,
    "write tp.custom_op": lambda: tp.plugin,
    r"write x = x.relu\(": lambda: X.relu_,
    "got axis and dim": lambda: X.sum(0, axis=1),
    r"the left one, write tp.cast\(x, tp.float32\)": lambda: INTS + X,
    "300 does not fit the type int8": lambda: INTS.to(np.int8) + np.array([1, 2, 300]),
    "float32 and float64": lambda: X + np.ones(3),
    "int32 and float32": lambda: INTS * [0.5, 1, 2],
    r"write tp.where\(condition": lambda: (X > 0).where(X > 1, False),
    r"write x.tile\(1, 2, 1\)": lambda: X.repeat(1, 2, 1),
    "randn cannot be compiled": lambda: tp.compile(lambda x: x + tp.randn(2), args=[f32(2)]),
}


@pytest.mark.parametrize("hint", MISTAKES)
def test_a_mistake_says_what_to_write(hint):
    with pytest.raises(tp.TinyTRTError, match=hint) as caught:
        MISTAKES[hint]()
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_missing_name_is_an_attribute_error_and_hides_no_other():
    class Broken(tp.Module):
        @property
        def width(self):
            return [].shape

    assert not hasattr(X, "values") and not hasattr(tp, "nn")
    with pytest.raises(AttributeError, match="'list' object"):
        assert Broken().width


def test_their_types_stand_wherever_a_type_goes():
    torch = pytest.importorskip("torch")
    for given in (np.float16, np.dtype("f2"), "float16", torch.half):
        made = [tp.iota((2,), 0, given), tp.arange(2, given), tp.InputInfo((2,), given)]
        made += [tp.Linear(1, 1, dtype=given), tp.LayerNorm(1, given), tp.Embedding(1, 1, given)]
        made += [
            tp.random.normal(tp.random.key(0), (), given),
            INTS.to("int8").dequantize(1, given),
        ]
        assert {each.dtype for each in made} == {tp.float16}
    assert [X.to(t).dtype for t in (torch.bfloat16, torch.float8_e4m3fn)] == [
        tp.bfloat16,
        tp.float8,
    ]
    assert X.to(torch.device("cpu")).device == tp.device("cpu")


def test_lists_and_integer_arrays_take_a_tensors_type():
    assert (np.arange(3) * INTS).dtype == tp.int32
    assert tp.cat([np.arange(3)[None], X]).dtype == tp.float32
    assert (tp.zeros(1, tp.float64) + [0.1]).item() == 0.1
    assert tp.maximum(np.zeros(1, np.int8), 1).dtype == tp.int8


def test_numpys_functions_keep_their_meanings():
    assert np.var(X) == np.var(X.numpy()) and type(np.sum(X, axis=0)) is np.ndarray
    assert tp.compile(lambda x: x.reshape(np.size(x)), args=[f32(2, 3)])(X).shape == (6,)


def test_tensor_and_clone_copy_and_asarray_shares():
    array = np.zeros(1, np.float32)
    made = [tp.tensor(array), tp.asarray(array).clone(), tp.asarray(array)]
    array[0] = 1
    assert [each.item() for each in made] == [0, 0, 1]


def test_a_seed_repeats_the_draws():
    draws = []
    for seed in (3, 3, 4):
        tp.manual_seed(seed)
        draws.append([tp.randn(4).tolist(), tp.rand(4).tolist(), tp.randint(0, 99, (4,)).tolist()])
    assert draws[0] == draws[1] != draws[2]


def synonyms(lib, x):
    v = x[:, 0]
    return [
        lib.vstack([x, x[0]]), lib.hstack([v, v]), lib.column_stack([v, x]), lib.append(x, v),
        lib.diag(v, 1), lib.diag(v, -2), lib.trace(x), lib.diff(x, 2, axis=0), lib.dot(x.T, v),
        lib.median(x, axis=0), lib.take(x, [0, -1]), lib.isclose(x, lib.round(x, 1), atol=0.02),
        lib.nan_to_num(x / (x - x[0]), posinf=9, neginf=-9), lib.count_nonzero(x > 0, axis=0),
        *lib.array_split(x, 3), *lib.array_split(v, [1, 9]), x.reshape(x.size), x.transpose(),
        lib.pad(v, 7, mode="reflect"), lib.pad(v, (6, 1), mode="wrap"), lib.pad(x, 1, mode="edge"),
        x.astype(np.int32) << 3 >> 1, lib.divide(x.astype(np.int32), 2), x.copy().cumsum(),
    ]  # fmt: skip


def test_other_spellings_compile_with_dynamic_sizes_and_can_be_saved(device):
    info = info_for(normal(4, 3), dynamic=[0])
    fast = pickle.loads(pickle.dumps(tp.compile(lambda x: synonyms(tp, x), args=[info])))
    for x in (normal(2, 3) * 4, normal(7, 3) * 4):
        with np.errstate(all="ignore"):
            for got, wanted in zip(fast(x), synonyms(np, x), strict=True):
                assert_close(got, wanted)
