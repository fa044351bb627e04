"""Grouped products, against a product for each group."""

import pytest

import tinytrt as tp

torch = pytest.importorskip("torch")

from tests.formats.torch.test_module import Call, assert_same  # noqa: E402


@pytest.mark.sweep(1)
@pytest.mark.parametrize("static", [False, True])
def test_each_run_of_rows_takes_its_own_matrix(device, static):
    seeded = torch.Generator().manual_seed(0)

    def integers(*shape):  # so that bfloat16, the one type that PyTorch exports, is exact
        return torch.randint(-3, 4, shape, generator=seeded).bfloat16()

    matrices = integers(4, 8, 16).mT
    model = Call(lambda x, ends: torch._grouped_mm(x, matrices, ends))
    rows = 9 if static else (2, 9, 40)
    infos = [tp.InputInfo((rows, 16), tp.bfloat16), tp.InputInfo((4,), tp.int32)]
    fast = tp.compile(model, args=infos)
    cases = [(9, [1, 2, 3, 9]), (9, [9, 9, 9, 9]), (9, [0, 4, 4, 7]), (9, [0, 0, 0, 0])]
    cases += [] if static else [(2, [0, 1, 1, 2]), (40, [11, 22, 33, 40]), (5, [1, 2, 3, 5])]
    for count, ends in cases:
        x, wanted = integers(count, 16), torch.zeros(count, 8).bfloat16()
        for start, end, matrix in zip([0, *ends], ends, matrices, strict=False):
            wanted[start:end] = x[start:end] @ matrix
        assert_same(fast(x, torch.tensor(ends).int()).float(), wanted.float())
