"""Large results on the CPU, whose memory is used again."""

import sys
import weakref

import pytest
import torch
from torch.testing import assert_close

from pdelang.runtime import memory
from tests.layers.cases import layer_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux recycles")
LARGE = (1, 2, 2048, 2048)


def fresh(shape=LARGE, dtype=None):
    return memory.fresh(torch.empty(0), shape, dtype)


@pytest.mark.parametrize("keep", [lambda one: one[0, 1], torch.Tensor.untyped_storage, torch.Tensor.numpy])
def test_a_block_returns_only_once_nothing_can_read_it(keep):
    memory.release()
    first = fresh()
    address, kept = first.data_ptr(), keep(first)
    del first
    second = fresh()
    assert second.data_ptr() != address
    del kept
    assert fresh().data_ptr() == address


def test_few_blocks_wait_and_none_beside_a_new_one():
    held = [fresh() for _ in range(7)]
    del held
    blocks = [weakref.ref(block) for block in memory._idle.values()]
    assert len(blocks) == 4
    larger = fresh(dtype=torch.float64)
    assert larger.nbytes == 64 << 20 and not any(block() is not None for block in blocks)


def test_a_large_result_is_an_ordinary_tensor():
    layer, u = layer_of("mix(2)", "R2", "T(2)", dtype=torch.float32), torch.randn(LARGE, requires_grad=True)
    expected = torch.einsum("oi,bihw->bohw", layer.mix.weight, u).relu()
    for _ in range(2):
        out = layer(u).relu_()
        assert out.is_contiguous() and out._base is None
        assert_close(out, expected)
    grad = torch.randn(LARGE) * (expected > 1e-3)
    assert_close(torch.autograd.grad(out, u, grad), torch.autograd.grad(expected, u, grad))
