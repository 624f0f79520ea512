"""The private parts of torch and Ray that we use, and what importing reid may change."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import ray
import torch
from torch.nn import functional as F

from cluster.base import torch_compat
from distributed import ray_compat

ROOT = Path(__file__).parents[1]
PRIVATE = re.compile(
    r"\b(ray|torch)(\.\w+)*\._[a-z]|from (ray|torch)\S* import _|torch\.ops|TorchFunctionMode"
    r"|_spill_on_unavailable|_temp_dir|__internal_head__|__serve_build|RAY_SERVE_|RAY_TRAIN_"
)


def test_only_the_two_compat_modules_use_private_names():
    packages = "cluster", "distributed", "reid", "tune"
    files = [file for name in packages for file in (ROOT / name).rglob("*.py")]
    users = {
        file.relative_to(ROOT).as_posix() for file in files if PRIVATE.search(file.read_text())
    }
    assert users == {"cluster/base/torch_compat.py", "distributed/ray_compat.py"}


def test_rays_private_names_are_still_there():
    """tests/distributed shows that they still act, in a network namespace."""
    folder = Path(ray.__file__).parent
    read_in = {
        "_private/ray_constants.py": ["ENABLE_RAY_CLUSTER", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"],
        "_private/runtime_env/constants.py": ["RAY_JOB_CONFIG_JSON_ENV_VAR"],
        "_private/worker.py": ["_temp_dir"],
        "_common/constants.py": [*(name.partition(":")[2] for name in ray_compat.ON_HEAD)],
        "serve/_private/constants.py": ray_compat.SERVE_WITHOUT_THREADS,
        "serve/_private/replica.py": ["add_port_to_grpc_server(", "__serve_build_asgi_app__"],
        "serve/context.py": ["def _get_global_client"],
        "train/v2/_internal/constants.py": [*ray_compat.TRAIN_PROMPTLY, ray_compat.TRAIN_SNAPSHOT],
        "train/constants.py": ray_compat.TRAIN_IN_DASHBOARD,
    }
    for file, names in read_in.items():
        text = (folder / file).read_text()
        assert [name for name in names if name not in text] == [], file
    assert ray_compat.preferring("ab" * 28)["scheduling_strategy"]._spill_on_unavailable


@pytest.mark.parametrize("width", [1, 7, 64])
def test_int8_products_are_exact(width):
    torch.manual_seed(0)
    left, right = torch.randint(-63, 64, (2, 33, width), dtype=torch.int8)
    assert torch.equal(torch_compat.int8_products(left, right), left.int() @ right.int().T)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_fused_convolutions_keep_their_arguments(device):
    torch.manual_seed(0)
    conv, maps = torch.nn.Conv2d(4, 8, 3, stride=2, padding=1), torch.randn(2, 4, 9, 6)
    if device == "meta":  # without a GPU, cuDNN's can only be read
        operator = torch.ops.aten.cudnn_convolution_add_relu.default
        names = " ".join(argument.name for argument in operator._schema.arguments)
        assert names == "self weight z alpha bias stride padding dilation groups"
        return
    with torch.no_grad():
        fused = torch_compat.FusedConvolution(conv, conv.weight.detach(), conv.bias.detach())
        plain = conv(maps)
        torch.testing.assert_close(fused(maps), plain.relu())
        torch.testing.assert_close(fused(maps, plain.clone()), F.relu(2 * plain))


def test_a_batch_norm_layer_reaches_the_override():
    with torch_compat.BatchNormOverride() as override:
        override.batch_norm = lambda *arguments, **options: (arguments[1:3], options)
        layer = torch.nn.BatchNorm1d(2)
        statistics, options = layer(torch.ones(3, 2))
    assert statistics == (layer.running_mean, layer.running_var)
    assert list(options) == ["weight", "bias", "training", "momentum", "eps"]


@pytest.mark.slow
def test_importing_reid_changes_no_global_state():
    code = """
import logging, os, pkgutil
import faiss, matplotlib.figure, numba, sklearn.metrics, timm, torch
from PIL import Image
Image.init()
def state():
    levels = logging.getLogger().level, list(logging.getLogger().handlers)
    return dict(os.environ), set(Image.OPEN), torch.get_num_threads(), torch.initial_seed(), levels
before = state()
import cluster, reid
for package in (cluster, reid):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if not module.name.startswith("reid.cli."):  # the program, which imports Ray
            __import__(module.name)
assert state() == before
"""
    subprocess.run([sys.executable, "-c", code], check=True, env={"HOME": str(Path.home())})
