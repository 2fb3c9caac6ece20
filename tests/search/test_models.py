"""Each kind of model gives what its own library gives, with that library's own preprocessing."""

import os
from argparse import Namespace

import numpy as np
import pytest
from helpers import picture
from PIL import Image

import augpipe
from augpipe import AugpipeError, UsageError
from augpipe.options import ModelOptions

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
transformers = pytest.importorskip("transformers")

TINY = {"fit_steps": 2, "input_size": 32, "max_images": 40}
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16, "patch_size": 8}


def load(model, **options):
    from augpipe.search.models import load_network

    return load_network(ModelOptions.parse({"model": model, **options}))


@pytest.fixture
def exact(monkeypatch):
    """No bfloat16 and no gradients, so that outputs can be compared closely."""
    monkeypatch.setattr("augpipe.search.training._cpu_has_bf16", lambda: False)
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def batch(pixels):
    return torch.from_numpy(pixels[None])


@pytest.mark.parametrize(
    ("processor", "settings"),
    [
        ("ViTImageProcessor", {"size": {"height": 32, "width": 48}, "image_mean": [0.1, 0.2, 0.3]}),
        ("ViTImageProcessor", {"size": 32, "do_rescale": False, "do_normalize": False}),
        ("ViTImageProcessor", {"size": 32, "rescale_factor": 1 / 127.5}),
        ("DeiTImageProcessor", {"size": 40, "crop_size": 32, "do_center_crop": False}),
        ("EfficientNetImageProcessor", {"size": 40, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("MobileViTImageProcessor", {"size": 32, "crop_size": 32}),  # blue comes first
    ],
)
def test_inputs_are_those_of_transformers_processors(tmp_path, processor, settings):
    transformers.ViTForImageClassification(transformers.ViTConfig(image_size=32, **VIT)).save_pretrained(tmp_path)
    (processor := getattr(transformers, processor)(**settings)).save_pretrained(tmp_path)
    network = load(tmp_path)
    assert processor(images=Image.new("RGB", (99, 99)), return_tensors="pt").pixel_values.shape[2:] == network.size
    pixels = picture(0, *network.size)
    expected = processor(images=Image.fromarray(pixels), return_tensors="pt").pixel_values.float()
    assert torch.allclose(network.inputs(batch(pixels)), expected, atol=1e-3)


@pytest.mark.parametrize("side", [32, 48])
@pytest.mark.parametrize(
    ("kind", "output"),
    [
        ("ViTForImageClassification", "logits"),
        ("DeiTForImageClassificationWithTeacher", "logits"),
        ("DINOv3ViTModel", "pooler_output"),
    ],
)
def test_transformers_models_give_their_outputs_and_then_their_features(tmp_path, exact, kind, output, side):
    kind = getattr(transformers, kind)
    (model := kind(kind.config_class(image_size=32, num_labels=5, **VIT)).eval()).save_pretrained(tmp_path)
    (processor := transformers.ViTImageProcessor(size=32)).save_pretrained(tmp_path)
    network, pixels = load(tmp_path, input_size=side), picture(0, side, side)
    inputs = processor(images=Image.fromarray(pixels), do_resize=False, return_tensors="pt")
    expected = model(**inputs, **{"interpolate_pos_encoding": True} if output == "logits" else {})[output]
    assert torch.allclose(network(batch(pixels)), expected, atol=1e-4)
    network.drop_classifier()
    assert network(batch(pixels)).shape == (1, VIT["hidden_size"])


def as_timm_sees(pixels, model, arguments):
    config = timm.data.resolve_data_config(arguments, model=model) | {"crop_pct": 1}
    image = Image.fromarray(pixels).convert("L" if config["input_size"][0] == 1 else "RGB")
    return model(timm.data.create_transform(**config)(image)[None])


@pytest.mark.parametrize(
    ("architecture", "settings", "arguments"),
    [
        ("test_resnet", {}, {"input_size": [3, 32, 48], "mean": [0.1, 0.2, 0.3], "std": [0.3]}),
        ("test_resnet", {"in_chans": 1}, {"input_size": [1, 32, 32], "mean": [0.4], "std": [0.3]}),
        ("test_resnet", {"act_layer": "silu"}, {"img_size": 32, "model_kwargs": {"act_layer": "silu"}}),
        ("deit_tiny_distilled_patch16_224", {"img_size": 32}, {"img_size": 32, "model_kwargs": {"img_size": 32}}),
    ],
)
def test_a_checkpoint_of_timms_trainer_needs_no_other_option(tmp_path, exact, architecture, settings, arguments):
    model, average = (timm.create_model(architecture, num_classes=7, **settings).eval() for _ in range(2))
    optimizer, namespace = torch.optim.SGD(model.parameters()), Namespace(model=architecture, **arguments)
    timm.utils.CheckpointSaver(model, optimizer, namespace, average, checkpoint_dir=tmp_path).save_checkpoint(0, 1.0)
    network = load(tmp_path / "model_best.pth.tar")
    pixels = picture(0, *network.size)
    expected, other = as_timm_sees(pixels, average, arguments), as_timm_sees(pixels, model, arguments)
    assert (network(batch(pixels)) - expected).abs().max() < 0.002 * (other - expected).abs().max()


def test_a_timm_transformer_takes_another_input_size(tmp_path, exact):
    model = timm.create_model("test_vit", num_classes=7).eval()
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    resampled = timm.create_model(f"local-dir:{tmp_path}", pretrained=True, img_size=48).eval()
    expected = as_timm_sees(pixels := picture(0, 48, 48), resampled, {"img_size": 48})
    for options in {"model": tmp_path}, {"model": tmp_path / "model.safetensors", "architecture": "test_vit"}:
        assert torch.allclose(load(input_size=48, **options)(batch(pixels)), expected, atol=1e-4)


@pytest.mark.parametrize("kind", [np.float32, np.float16])
def test_an_onnx_model_gets_its_own_shape_and_precision(tmp_path, kind):
    onnx = pytest.importorskip("onnx")
    ports = (
        [onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind)), (2, 3, 16, 24))]
        for name in "xy"
    )
    graph = onnx.helper.make_graph([onnx.helper.make_node("Identity", ["x"], ["y"])], "echo", *ports)
    model = onnx.helper.make_model(graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", 17)])
    onnx.save(model, tmp_path / "a.onnx")
    pixels = np.stack([picture(n, 16, 24) for n in range(3)])
    expected = ((pixels / 255 - IMAGENET[0]) / IMAGENET[1]).transpose(0, 3, 1, 2).reshape(3, -1)
    assert np.allclose(load(tmp_path / "a.onnx")(torch.from_numpy(pixels)), expected, atol=2e-3)
    with pytest.raises(UsageError, match="does not take images of 32x32"):
        load(tmp_path / "a.onnx", input_size=32)


@pytest.mark.parametrize(
    ("name", "size"), [("timm/resnet18.a1_in1k", 128), ("resnet18.a1_in1k", 224), ("microsoft/resnet-50", 224)]
)
def test_hub_models_load_with_their_own_preprocessing_and_are_adapted(sets, name, size):
    try:
        network = load(name)
    except AugpipeError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
    assert network.size == (size, size)
    assert np.allclose([network.preprocessing.mean, network.preprocessing.std], IMAGENET, atol=1e-5)
    assert augpipe.score_policies(sets / "tints.npz", [], model=name, **TINY | {"fit_steps": 0})[0].accuracy > 0.9
    assert augpipe.score_policies(sets / "tints.npz", [], model=name, input_size=64, max_images=60)[0].accuracy > 0.75


def test_checkpoints_and_exports_load_and_pickled_code_does_not_run(sets, tmp_path):
    from safetensors.torch import save_file

    pytest.importorskip("onnxscript")

    torch.manual_seed(0)
    model = timm.create_model("resnet10t", num_classes=7).eval()
    torch.save(
        {"state_dict": {f"module.{key}": value for key, value in model.state_dict().items()}}, tmp_path / "a.pth"
    )
    save_file(model.state_dict(), tmp_path / "a.safetensors")
    torch.onnx.export(model, (torch.zeros(3, 3, 32, 32),), tmp_path / "a.onnx")
    for name in "a.pth", "a.safetensors", "a.onnx":
        options = TINY | {
            "model": tmp_path / name,
            "architecture": None if "onnx" in name else "resnet10t",
            "fit_steps": 0,
        }
        assert augpipe.score_policies(sets / "tints.npz", [], **options)[0].accuracy > 0.9

    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": MakesAFolder()}, tmp_path / "b.pth")
    with pytest.raises(UsageError, match="could run code"):
        augpipe.score_policies(sets / "tints.npz", [], model=tmp_path / "b.pth", architecture="resnet10t")
    assert not (tmp_path / "ran").exists()
