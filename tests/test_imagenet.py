"""Starting from an ImageNet ResNet, with torchvision's as the oracle. Nothing is downloaded."""

import huggingface_hub
import jax
import numpy as np
import pytest
import torch
from flax.traverse_util import flatten_dict, unflatten_dict
from helpers import sample, squares_config
from safetensors.torch import save_file
from torchvision.models import resnet18
from torchvision.transforms.functional import normalize

from stripjax import InputError, load_config
from stripjax.data.prepare import prepare
from stripjax.models.backbone import Backbone
from stripjax.training.adapt import adapted
from stripjax.training.imagenet import KERNEL_RMS, from_resnet
from stripjax.training.pretrained import load_pretrained, locate
from stripjax.training.setup import Setup


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A ResNet-18 whose batch norms all do something, and its file."""
    torch.manual_seed(0)
    network, path = resnet18().eval(), tmp_path_factory.mktemp("resnet") / "model.safetensors"
    for key, tensor in network.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(*(0.5, 1.5) if key.endswith(("weight", "var")) else (-0.3, 0.3))
    save_file(network.state_dict(), path)
    return network, path


def build(name, squares, folder, channels="auto"):
    config = load_config(name)
    config.data.path, config.model.channels = squares_config(squares).data.path, channels
    setup = Setup.build(config, prepare(config.data, folder), None)
    return setup, setup.step.model.variable_shapes()


@pytest.mark.parametrize(("channels", "given"), [(3, 3), (3, 1), (1, 1)])
def test_the_backbone_gives_torchvisions_features(original, squares, tmp_path, channels, given):
    network, path = original
    setup, like = build("fast_imagenet", squares, tmp_path, channels)
    assert sum(leaf.size for leaf in jax.tree.leaves(like["params"])) <= 3e6
    loaded = load_pretrained(path, setup, like).arrays
    zeros = {k: np.zeros(v.shape, v.dtype) for k, v in flatten_dict(like, sep="/").items()}
    variables = {k: v["backbone"] for k, v in unflatten_dict(zeros | loaded, sep="/").items()}
    images = np.random.default_rng(0).random((1, 160, 192, given), np.float32)
    ours = jax.jit(lambda v, x: Backbone(setup.architecture).apply(v, x, False))(variables, images)

    x = torch.tensor(images).permute(0, 3, 1, 2).expand(-1, 3, -1, -1)
    x = normalize(x, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    with torch.no_grad():
        p3 = torch.nn.Sequential(*list(network.children())[:6])(x)
        theirs = p3, network.layer3[0](p3)
    for found, wanted, margin in zip(ours, theirs, (7, 5), strict=False):
        inner = np.s_[0, margin : 1 - margin, margin : 1 - margin]  # beyond the padding's reach
        wanted = wanted.permute(0, 2, 3, 1).numpy()[inner]
        assert wanted.std() > 0.1
        np.testing.assert_allclose(found[inner], wanted, atol=1e-4 * wanted.max())
    kernel = loaded["params/backbone/stage3/block0/shortcut/kernel"]
    assert kernel.std() == pytest.approx(KERNEL_RMS)


def test_weights_that_do_not_fit_are_refused(original, squares, tmp_path):
    network, path = original
    with pytest.raises(InputError, match=r"model.safetensors: holds a ResNet.*fast_imagenet"):
        load_pretrained(path, *build("fast", squares, tmp_path))
    state = {key: tensor.numpy() for key, tensor in network.state_dict().items()}
    with pytest.raises(InputError, match="give a ResNet-18 or 34"):
        from_resnet(path, state | {"layer1.0.conv3.weight": np.zeros(1)})
    del state["layer2.1.bn2.bias"]
    with pytest.raises(InputError, match=r"has no 'layer2.1.bn2.bias'"):
        from_resnet(path, state)


def test_a_hub_name_is_downloaded_or_explained(monkeypatch, tmp_path):
    files = {("timm/resnet18.a1_in1k", "model.safetensors"): str(tmp_path / "cached")}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *key: files[key])
    assert locate(load_config("fast_imagenet").init_from) == tmp_path / "cached"
    with pytest.raises(InputError, match=r"hf://no/such: cannot download.*set init_from"):
        locate("hf://no/such")


def test_a_pretrained_run_is_shorter():
    samples = [sample([0, 0, 20, 40], [0], shape=(200, 200))] * 1439
    names = ("fast", "fast_imagenet")
    assert [adapted(load_config(name), samples, True)[0].epochs for name in names] == [150, 50]
