"""XLA as the judge: it parses and runs StableHLO text, and JAX writes it."""

import numpy as np
import pytest

import tinytrt as tp

jax = pytest.importorskip("jax")
pytest.importorskip("jax.extend")
jax.config.update("jax_platforms", "cpu")

TOLERANCE = {"float64": 1e-11, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}


def run_on_xla(text, arrays):
    """XLA compiles only static shapes, so the module is specialized first, as JAX does it."""
    from jax._src.interpreters import mlir
    from jaxlib.mlir import ir

    backend = jax.extend.backend.get_backend()
    with jax.enable_x64(), mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        if "?" in text:
            module = mlir.refine_polymorphic_shapes(ir.Module.parse(_specialized(text, arrays)))
            arrays = [each for each in arrays if isinstance(each, np.ndarray)]
        options = jax.extend.backend.get_compile_options(1, 1)
        executable = backend.compile_and_load(str(module), backend.devices()[:1], options)
        return [np.asarray(x) for x in executable.execute([jax.device_put(x) for x in arrays])]


def assert_valid(text):
    from jax._src.interpreters import mlir
    from jaxlib.mlir import ir

    with mlir.make_ir_context():
        assert ir.Module.parse(text).operation.verify()


def _specialized(text, arrays):
    """A new `@main` that calls the old with static shapes, and with constants for sizes."""
    head = text.splitlines()[1]
    parameters, results = head.partition("(")[2].removesuffix(") {").split(") -> (")
    declared = [each.partition(": ")[2] for each in parameters.split(", ")]
    static, lines = [], []
    for i, (of, value) in enumerate(zip(declared, arrays, strict=True)):
        if isinstance(value, np.ndarray):
            exact = f"tensor<{''.join(f'{n}x' for n in value.shape)}{of[7:].split('x')[-1]}"
            static.append(f"%a{i}: {exact}")
            lines.append(f"%c{i} = stablehlo.convert %a{i} : ({exact}) -> {of}")
        else:
            lines.append(f"%c{i} = stablehlo.constant dense<{value}> : {of}")
    count, given = results.count("tensor"), ", ".join(f"%c{i}" for i in range(len(arrays)))
    lines.append(f"%r:{count} = call @inner({given}) : ({', '.join(declared)}) -> ({results})")
    lines.append(f"return {', '.join(f'%r#{i}' for i in range(count))} : {results}")
    main = f"func.func @main({', '.join(static)}) -> ({results}) {{\n" + "\n".join(lines) + "}"
    return text.replace("func.func @main", f"{main}\nfunc.func private @inner", 1)


def compiled(text, arrays):
    tensors = [tp.Tensor(each) for each in arrays]
    infos = [tp.InputInfo(each.shape, each.dtype) for each in tensors]
    return tp.compile(tp.from_stablehlo(text), args=infos)


def assert_same(got, wanted, tolerance=None):
    got = [np.asarray(x) for x in (got if isinstance(got, tuple | list) else [got])]
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in wanted]
    for x, y in zip(got, map(np.asarray, wanted), strict=True):
        if (allowed := TOLERANCE.get(y.dtype.name)) is None:
            np.testing.assert_array_equal(x.astype(object), y.astype(object))
        else:
            allowed = allowed if tolerance is None else tolerance
            np.testing.assert_allclose(x.astype("f8"), y.astype("f8"), allowed, allowed)


def assert_matches_jax(function, *arrays, tolerance=None):
    with jax.enable_x64(any(x.dtype.itemsize == 8 for x in arrays)):
        text = jax.jit(function, keep_unused=True).lower(*arrays).as_text()
        wanted = jax.tree.leaves(jax.jit(function)(*arrays))
    run = compiled(text, arrays)
    assert_same(run(*arrays), wanted, tolerance)
    return run
