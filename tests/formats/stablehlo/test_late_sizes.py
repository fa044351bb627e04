"""Sizes that are computed through floats, or that come from data."""

import numpy as np

import tinytrt as tp
from tests.support import f32

SCALED = """
func.func @main(%x: tensor<?xf32>) -> tensor<?xi32> {
  %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>
  %f = stablehlo.convert %n : (tensor<i32>) -> tensor<f32>
  %scale = stablehlo.constant dense<0.7> : tensor<f32>
  %product = stablehlo.multiply %f, %scale : tensor<f32>
  %up = stablehlo.ceil %product : tensor<f32>
  %m = stablehlo.convert %up : (tensor<f32>) -> tensor<i32>
  %shape = stablehlo.reshape %m : (tensor<i32>) -> tensor<1xi32>
  %y = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<1xi32>) -> tensor<?xi32>
  return %y : tensor<?xi32>
}"""
GIVEN = """
func.func @main(%shape: tensor<2xi32>) -> tensor<?x?xi32> {
  %y = stablehlo.dynamic_iota %shape, dim = 1 : (tensor<2xi32>) -> tensor<?x?xi32>
  return %y : tensor<?x?xi32>
}"""


def test_a_size_rounds_as_float32_does():
    for most, reads in ((300, False), (1 << 23, True)):
        fast = tp.compile(tp.from_stablehlo(SCALED), args=[f32((0, 8, most))])
        assert ("read_size" in fast.lowered.ir("stablehlo")) == reads
        for n in range(301):
            wanted = np.ceil(np.float32(n) * np.float32(0.7))
            assert fast(np.zeros(n, np.float32)).shape == (wanted,)


def test_a_shape_comes_from_an_input():
    program = tp.from_stablehlo(GIVEN)
    for way in (program, tp.compile(program, args=[tp.InputInfo((2,), tp.int32)])):
        assert way(np.int32([2, 3])).tolist() == [[0, 1, 2]] * 2
