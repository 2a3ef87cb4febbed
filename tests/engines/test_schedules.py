"""Scheduled kernels against stock ones, on the real compiler."""

import numpy as np
import pytest
import tvm
from hypothesis import given, settings
from hypothesis import strategies as st
from tvm import relax

from harness.engines.registry import BUILT_IN
from harness.engines.tvm import schedules
from harness.engines.tvm.devices import resolve_target

TARGET = resolve_target("llvm-fast", BUILT_IN["llvm-fast"].settings)
UNOPTIMISED = tvm.target.Target({"kind": "llvm", "opt-level": 0})  # enough for the stock kernel, and quick to compile
nn = relax.op.nn
small, sizes = st.integers(1, 3), st.sampled_from([1, 2, 3, 5, 7, 8, 12, 16, 17, 24])
pairs = st.tuples(small, small)
pads = st.tuples(*[st.integers(0, 2)] * 4)
few = settings(max_examples=20)


@pytest.fixture(autouse=True)
def parallel_from_the_start(monkeypatch):
    monkeypatch.setattr(schedules, "PARALLEL_FROM_WORK", 500)


def kernel_of(operator, shapes, dtype="float32"):
    builder = relax.BlockBuilder()
    arguments = [relax.Var(f"v{n}", relax.TensorType(shape, dtype)) for n, shape in enumerate(shapes)]
    with builder.function("main", arguments):
        result = builder.emit(operator(*arguments))
        builder.emit_func_output(result)
    module = relax.transform.LegalizeOps()(builder.get())
    (kernel,) = (f for _, f in module.functions_items() if isinstance(f, tvm.tirx.PrimFunc))
    return kernel.with_attr("global_symbol", "main"), [int(dim) for dim in result.ty.shape]


def assert_scheduled_equals_stock(operator, *shapes):
    """Small whole numbers make every sum exact, so the two must be equal; some are NaN or infinite."""
    stock, shape = kernel_of(operator, shapes)
    fast = schedules.scheduled(stock, schedules.Registers.of(TARGET))
    assert not fast.same_as(stock)
    rng = np.random.default_rng(0)
    inputs = [rng.integers(-4, 5, shape).astype(np.float32) for shape in shapes]
    if inputs[0].size > 50:
        inputs[0].flat[rng.integers(0, inputs[0].size, 3)] = [np.nan, np.inf, -np.inf]
    results = []
    for kernel, target in ((stock, UNOPTIMISED), (fast, TARGET)):
        output = tvm.runtime.tensor(np.full(shape, 777, np.float32))
        tvm.tirx.build(kernel, target)["main"](*map(tvm.runtime.tensor, inputs), output)
        results.append(output.numpy())
    np.testing.assert_array_equal(*results)


def covering(window, dilation, extra):
    return [(size - 1) * step + more for size, step, more in zip(window, dilation, extra, strict=True)]


@pytest.mark.slow
@settings(max_examples=40)
@given(small, st.sampled_from([1, 1, 2, 5]), small, sizes, pairs, pairs, pairs, pads, st.tuples(sizes, sizes))
def test_convolutions(batch, groups, inputs, outputs, window, strides, dilation, padding, extra):
    assert_scheduled_equals_stock(
        lambda x, w: nn.conv2d(x, w, strides, padding, dilation, groups),
        (batch, groups * inputs, *covering(window, dilation, extra)),
        (groups * outputs, inputs, *window),
    )


@pytest.mark.slow
@few
@given(sizes, pairs, pairs, pairs, pads, st.tuples(sizes, sizes))
def test_depthwise_convolutions(channels, window, strides, dilation, padding, extra):
    assert_scheduled_equals_stock(
        lambda x, w: nn.conv2d(x, w, strides, padding, dilation, channels),
        (1, channels, *covering(window, dilation, extra)),
        (channels, 1, *window),
    )


@pytest.mark.parametrize(
    ("operator", "shapes"),
    [
        (lambda x, w: nn.conv2d(x, w, data_layout="NHWC", kernel_layout="HWIO"), [(1, 9, 8, 3), (3, 3, 3, 16)]),
        (lambda x, w: nn.conv1d(x, w, padding=1), [(2, 3, 21), (8, 3, 3)]),
        (nn.conv3d, [(1, 2, 4, 5, 6), (4, 2, 2, 2, 2)]),
        (lambda x, w: nn.conv2d_transpose(x, w, 2), [(1, 3, 5, 6), (3, 8, 3, 3)]),
    ],
)
def test_other_convolutions(operator, shapes):
    assert_scheduled_equals_stock(operator, *shapes)


@pytest.mark.slow
@few
@given(st.lists(small, max_size=2), st.booleans(), sizes, sizes, sizes)
def test_matmuls(batch, shared, rows, inner, columns):
    assert_scheduled_equals_stock(relax.op.matmul, (*batch, rows, inner), (*([] if shared else batch), inner, columns))


@pytest.mark.slow
@few
@given(st.sampled_from([nn.max_pool2d, nn.avg_pool2d]), pairs, pairs, pairs, st.booleans(), st.tuples(sizes, sizes))
def test_pooling(pool, window, strides, dilation, ceil_mode, extra):
    padding = [size // 2 for size in window]
    assert_scheduled_equals_stock(
        lambda x: pool(x, window, strides, padding, dilation, ceil_mode), (2, 3, *covering(window, dilation, extra))
    )


def test_a_kernel_that_no_rule_fits_is_left_alone():
    kernel, _ = kernel_of(relax.op.matmul, [(8, 8), (8, 8)], "float16")
    assert schedules.scheduled(kernel, schedules.Registers.of(TARGET)).same_as(kernel)
