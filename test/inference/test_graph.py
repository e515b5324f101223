"""The inference graph, compared with `transformers` on the same weights."""

import json
import os
import pickle

import cv2
import numpy as np
import onnx
import pytest
from checkpoints import CITYSCAPES_TO_L5, TINY_CONFIG, save_checkpoint
from safetensors.numpy import load_file, save_file

from warnav_perception.errors import WarnavError
from warnav_perception.inference.graph import build_graph
from warnav_perception.inference.model_directory import open_model
from warnav_perception.inference.segmenter import Segmenter
from warnav_perception.settings import Settings

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TO_L5 = np.array(list(CITYSCAPES_TO_L5.values()))
WIDE_CONFIG = {"hidden_sizes": [64, 128, 320, 512]}
VARIANTS = {
    "b0": {},
    "b1": WIDE_CONFIG,
    "b2": WIDE_CONFIG | {"depths": [3, 4, 6, 3], "decoder_hidden_size": 768},
    "b3": WIDE_CONFIG | {"depths": [3, 4, 18, 3], "decoder_hidden_size": 768},
    "b4": WIDE_CONFIG | {"depths": [3, 8, 27, 3], "decoder_hidden_size": 768},
    "b5": WIDE_CONFIG | {"depths": [3, 6, 40, 3], "decoder_hidden_size": 768},
}


def compute_reference_logits(model, image, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    pixels = torch.tensor((image[..., ::-1] / 255 - mean) / std).float().permute(2, 0, 1)[None]
    with torch.no_grad():
        return model(pixels).logits


def compute_reference_mask(model, image, to_l5=TO_L5, **normalization):
    logits = compute_reference_logits(model, image, **normalization)
    upsampled = torch.nn.functional.interpolate(logits, image.shape[:2], mode="bilinear")
    return to_l5[upsampled[0].argmax(0)]


def segment_image(directory, image):
    size = "{1}x{0}".format(*image.shape)
    settings = Settings(model=str(directory), size=size, precision="fp32", backend="cpu")
    return Segmenter(settings)(image)


@pytest.fixture
def image(real_images):
    return cv2.resize(real_images[0], (160, 96), interpolation=cv2.INTER_AREA)


@pytest.fixture(scope="module")
def tiny_checkpoint(tmp_path_factory):
    """The directory of a small random SegFormer, and its torch model."""
    directory = tmp_path_factory.mktemp("checkpoint")
    return directory, save_checkpoint(directory, **TINY_CONFIG)


@pytest.mark.parametrize(
    "variant",
    [
        name if name in ("b0", "b2") else pytest.param(name, marks=pytest.mark.slow)
        for name in VARIANTS
    ],
)
def test_mask_matches_transformers(variant, image, tmp_path):
    model = save_checkpoint(tmp_path, **VARIANTS[variant])
    # With the logits centered on this image the margins are small, which is the hardest case.
    model.decode_head.classifier.bias.data -= compute_reference_logits(model, image).mean((0, 2, 3))
    model.save_pretrained(tmp_path)
    expected = compute_reference_mask(model, image)
    assert np.bincount(expected.ravel()).max() < 0.9 * expected.size, "one class dominates the mask"
    assert np.mean(segment_image(tmp_path, image).mask == expected) >= 0.999


def test_bundled_model_matches_transformers(real_images):
    bundled = open_model("warnav-b0")
    model = transformers.SegformerForSemanticSegmentation.from_pretrained(
        bundled.path, dtype=torch.float32
    )
    segmenter = Segmenter(Settings(precision="fp32", backend="cpu"))
    for real_image in real_images[::2]:
        image = cv2.resize(real_image, bundled.input_size)
        expected = compute_reference_mask(model, image, np.arange(5))
        assert np.mean(segmenter(image).mask == expected) >= 0.999


def test_mask_matches_transformers_at_size_not_divisible_by_stride(tiny_checkpoint, real_images):
    image = cv2.resize(real_images[0], (203, 77))
    directory, model = tiny_checkpoint
    expected = compute_reference_mask(model, image)
    assert np.mean(segment_image(directory, image).mask == expected) >= 0.999


def test_probabilities_sum_over_model_classes(tiny_checkpoint, image):
    directory, model = tiny_checkpoint
    probabilities = compute_reference_logits(model, image)[0].softmax(0).numpy()
    l5_probabilities = np.stack([probabilities[label == TO_L5].sum(0) for label in range(5)]) * 255
    labels = TO_L5[probabilities.argmax(0)]
    expected_confidence = np.take_along_axis(l5_probabilities, labels[None], 0)[0]
    expected_navigable = l5_probabilities[1] + l5_probabilities[2]
    segmentation = segment_image(directory, image)
    assert np.mean(np.abs(segmentation.label_probability - expected_confidence) <= 1) > 0.998
    assert np.abs(segmentation.navigable_probability - expected_navigable).max() <= 1


def build_small_graph(directory):
    return build_graph(open_model(str(directory)), (64, 64))


def test_graph_is_identical_for_transformers_4_and_5_tensor_names(tiny_checkpoint, tmp_path):
    directory, model = tiny_checkpoint
    model.config.save_pretrained(tmp_path)
    save_file(
        {name: tensor.numpy() for name, tensor in model.state_dict().items()},
        tmp_path / "model.safetensors",
    )
    assert "segformer.encoder.block.0.0.mlp.dense1.bias" in load_file(
        directory / "model.safetensors"
    )
    assert "segformer.stages.0.blocks.0.mlp.fc1.bias" in load_file(tmp_path / "model.safetensors")
    assert build_small_graph(tmp_path) == build_small_graph(directory)


@pytest.mark.slow
def test_graph_is_identical_for_pickled_checkpoint(tiny_checkpoint, tmp_path):
    directory, model = tiny_checkpoint
    model.config.save_pretrained(tmp_path)
    tensors = load_file(directory / "model.safetensors")
    torch.save(
        {name: torch.tensor(array) for name, array in tensors.items()},
        tmp_path / "pytorch_model.bin",
    )
    assert build_small_graph(tmp_path) == build_small_graph(directory)


def test_pickle_conversion_rejects_executable_payload(tiny_checkpoint, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    tiny_checkpoint[1].config.save_pretrained(tmp_path)
    (tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps(Payload(), protocol=2))
    with pytest.raises(WarnavError, match="more than tensors"):
        build_small_graph(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_bfloat16_checkpoint_matches_transformers(image, tmp_path):
    model = save_checkpoint(tmp_path, **TINY_CONFIG).bfloat16()
    model.save_pretrained(tmp_path)
    expected = compute_reference_mask(model.float(), image)
    assert np.mean(segment_image(tmp_path, image).mask == expected) >= 0.999


def test_preprocessor_config_sets_size_and_normalization(image, tmp_path):
    model, statistics = save_checkpoint(tmp_path, **TINY_CONFIG), (0.5, 0.4, 0.3)
    options = {
        "size": {"width": 160, "height": 96},
        "image_mean": statistics,
        "image_std": statistics,
    }
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(options))
    segmentation = Segmenter(Settings(model=str(tmp_path), precision="fp32", backend="cpu"))(image)
    expected = compute_reference_mask(model, image, mean=statistics, std=statistics)
    assert np.mean(segmentation.mask == expected) >= 0.999


def test_graph_is_valid_and_has_folded_layers(tiny_checkpoint):
    model = onnx.shape_inference.infer_shapes(
        onnx.load_from_string(build_small_graph(tiny_checkpoint[0]))
    )
    onnx.checker.check_model(model, full_check=True)
    op_types = [node.op_type for node in model.graph.node]
    assert not {"BatchNormalization", "Concat", "Sqrt"} & set(op_types)
    # Each block has 7: query, fused key and value, scores, weighted sum, output projection, and two
    # in the feed-forward. The decoder has one per stage, and the classifier. The single-head block
    # has its output projection folded away.
    assert op_types.count("MatMul") == 4 * 7 + 4 + 1 - 1
    producers = {node.output[0]: node.op_type for node in model.graph.node}
    assert op_types.count("Resize") == 3  # for the decoder's stages; none for the logits
    argmax_inputs = [node.input[0] for node in model.graph.node if node.op_type == "ArgMax"]
    assert "Softmax" not in [producers[name] for name in argmax_inputs]


@pytest.mark.parametrize("layer", ["decode_head.classifier", "segformer.stages.0.blocks.0.mlp.fc2"])
def test_segmenter_raises_on_nan_weights(image, tmp_path, layer):
    model = save_checkpoint(tmp_path, **TINY_CONFIG)
    model.get_submodule(layer).bias.data[0] = float("nan")
    model.save_pretrained(tmp_path)
    with pytest.raises(WarnavError, match="NaN"):
        segment_image(tmp_path, image)
