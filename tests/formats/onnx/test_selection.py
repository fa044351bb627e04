"""Ops whose result's size depends on the data, against ONNX Runtime."""

import numpy as np

from tests.formats.onnx.judge import normal
from tests.formats.onnx.test_sizes import check, ints


def test_nonzero_and_compress():
    graph = """(float[n, 3] x, bool[m] keep) => (int64[2, a] y, float[b, 3] z) {
        positive = Relu(x)  y = NonZero(positive)  z = Compress<axis = 0>(x, keep) }"""
    cases = [[normal(n, 3), normal(m) > 0] for n, m in ((5, 5), (9, 4), (1, 0))]
    check(graph, cases, n=(1, 2, 9), m=(0, 2, 9))


def test_unique_in_order_of_occurrence():
    graph = """(float[n] x) => (float[a] y, int64[a] first, int64[n] inverse, int64[a] counts) {
        y, first, inverse, counts = Unique<sorted = 0>(x) }"""
    check(graph, [[np.round(normal(n))] for n in (1, 30)], n=(1, 2, 30))


def test_suppression_in_several_images_and_classes():
    graph = """(float[b, n, 4] boxes, float[b, 3, n] scores, int64 most) => (int64[k, 3] y)
        <float iou = {0.1}, float least = {0.3}> {
        y = NonMaxSuppression(boxes, scores, most, iou, least) }"""
    sizes = ((2, 30, 99), (2, 30, 2), (1, 1, 5), (1, 9, 0))
    cases = [[normal(b, n, 4), normal(b, 3, n), *ints(most)] for b, n, most in sizes]
    check(graph, cases, b=(1, 1, 2), n=(1, 9, 30))
