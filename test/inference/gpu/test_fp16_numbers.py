"""The numerical accuracy of the FP16 graph, with every tensor rounded to FP16.

CPU runtimes silently promote FP16 to FP32, which hides both rounding and overflow.
Here each node computes in FP32 and its result is rounded, as in a kernel with FP32 accumulators.
"""

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from warnav_perception.errors import WarnavError
from warnav_perception.inference.backends import verification
from warnav_perception.inference.backends.cpu import CpuBackend
from warnav_perception.inference.graph import CONFIDENCE, IMAGE, LABELS, NAVIGABLE, build_graph
from warnav_perception.inference.model_directory import open_model
from warnav_perception.inference.onnx_writer import OnnxWriter
from warnav_perception.settings import Settings

FP16_MAX = 65504


class Fp16Emulator:
    """Runs an FP16 graph, and records in `peak` the largest magnitude of any tensor so far."""

    def __init__(self, graph):
        model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph), strict_mode=True)
        graph, nodes, peaks = model.graph, [], []
        types = {tensor.name: tensor.type.tensor_type.elem_type for tensor in graph.value_info}
        for constant in graph.initializer:
            if constant.data_type == TensorProto.FLOAT16:
                fp32_values = numpy_helper.to_array(constant).astype(np.float32)
                constant.CopyFrom(numpy_helper.from_array(fp32_values, constant.name))
        for node in graph.node:
            nodes.append(node)
            name = node.output[0]
            if types.get(name) != TensorProto.FLOAT16:
                continue
            if node.op_type == "Cast":
                node.attribute[0].i = TensorProto.FLOAT
            if node.op_type in ("Reshape", "Transpose", "Slice"):  # these only move values
                continue
            node.output[0] = exact = f"{name}_exact"
            nodes += [
                helper.make_node("Abs", [exact], [f"{name}_abs"]),
                helper.make_node("ReduceMax", [f"{name}_abs"], [f"{name}_peak"], keepdims=0),
                helper.make_node("Cast", [exact], [f"{name}_fp16"], to=TensorProto.FLOAT16),
                helper.make_node("Cast", [f"{name}_fp16"], [name], to=TensorProto.FLOAT),
            ]
            peaks.append(f"{name}_peak")
        nodes.append(helper.make_node("Max", peaks, ["peak"]))
        outputs = [*graph.output, helper.make_tensor_value_info("peak", TensorProto.FLOAT, ())]
        graph.CopyFrom(helper.make_graph(nodes, "rounded", graph.input, outputs, graph.initializer))
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        self.peak = 0.0

    def run_inference(self, image):
        *values, peak = self._session.run(None, {IMAGE: image[None]})
        self.peak = max(self.peak, float(peak))
        ports = self._session.get_outputs()[:-1]
        return {port.name: value[0, 0] for port, value in zip(ports, values, strict=True)}


@pytest.fixture(scope="module")
def bundled_graphs():
    """The default model's input size, its FP32 graph, and an emulator of its FP16 graph."""
    model = open_model(Settings().model)
    size = model.input_size
    return size, build_graph(model, size), Fp16Emulator(build_graph(model, size, fp16=True))


def test_emulator_rounds_and_overflows():
    op = OnnxWriter(np.float16)
    x = op.add_cast(IMAGE, np.float16)
    op.add_cast(op("Sub", op("Add", x, 2048.0), 2048.0), np.uint8, "rounded")
    op.add_cast(op("Min", op("Div", op("Mul", x, 1024.0), 1024.0), 255.0), np.uint8, "overflowed")
    shape = (1, 1, 1, 4)
    emulator = Fp16Emulator(
        op.serialize_model({IMAGE: shape}, {"rounded": shape, "overflowed": shape})
    )
    outputs = emulator.run_inference(np.array([[[1, 2, 3, 64]]], np.uint8))
    assert outputs["rounded"].tolist() == [[0, 2, 4, 64]]
    assert outputs["overflowed"].tolist() == [[1, 2, 3, 255]]
    assert emulator.peak > FP16_MAX


@pytest.mark.slow
def test_fp16_matches_fp32_on_real_images(bundled_graphs, real_images):
    size, fp32_graph, emulator = bundled_graphs
    reference = CpuBackend(fp32_graph, allow_reduced_precision=False, thread_count=1)
    agreements, probability_errors = [], []
    for real_image in real_images:
        image = cv2.resize(real_image, size)
        expected, outputs = reference.run_inference(image), emulator.run_inference(image)
        assert outputs[CONFIDENCE].all()
        agreements.append(np.mean(outputs[LABELS] == expected[LABELS]))
        probability_errors.append(cv2.absdiff(outputs[NAVIGABLE], expected[NAVIGABLE]).max())
    print(
        f"{len(real_images)} images at {size}: agreement {np.mean(agreements):.3%}, worst "
        f"{min(agreements):.3%}; largest error {max(probability_errors)}/255; "
        f"largest value {emulator.peak:.0f}"
    )
    assert 0.998 < min(agreements) < 1  # 1 would mean that nothing was rounded
    assert max(probability_errors) <= 8
    assert emulator.peak < FP16_MAX / 16


@pytest.mark.slow
def test_fp16_does_not_overflow_on_black_white_or_noise(bundled_graphs):
    (width, height), _, emulator = bundled_graphs
    black = np.zeros((height, width, 3), np.uint8)
    noise = 255 * np.random.default_rng(0).integers(0, 2, black.shape, np.uint8)
    for image in (black, black + 255, noise):
        assert emulator.run_inference(image)[CONFIDENCE].all()
    print(f"largest value {emulator.peak:.0f}")
    assert emulator.peak < FP16_MAX / 16


def test_verification_accepts_correct_fp16_backend(bundled_graphs):
    size, fp32_graph, emulator = bundled_graphs
    verification.verify_backend(emulator, fp32_graph, verification.create_test_image(size))
    labels = emulator.run_inference(verification.create_test_image(size))[LABELS]
    majority_fraction = np.bincount(labels.ravel()).max() / labels.size
    assert majority_fraction < verification.MIN_AGREEMENT - 0.1  # so constant labels would fail


def test_verification_rejects_fp16_overflow(tiny_cityscapes_model):
    size = (64, 64)
    model = onnx.load_from_string(build_graph(tiny_cityscapes_model, size, fp16=True))
    kernel = next(tensor for tensor in model.graph.initializer if len(tensor.dims) == 4)
    kernel.CopyFrom(numpy_helper.from_array(np.full(kernel.dims, 100, np.float16), kernel.name))
    emulator = Fp16Emulator(model.SerializeToString())
    with pytest.raises(WarnavError, match="it gives NaN"):
        verification.verify_backend(
            emulator, build_graph(tiny_cityscapes_model, size), verification.create_test_image(size)
        )
