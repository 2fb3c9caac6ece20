import os
import shutil
from functools import cache
from pathlib import Path

import pytest

_OF_LAUNCHERS = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "JOB_COMPLETION_INDEX", "RAY_ADDRESS"
for _variable in [name for name in os.environ if name.startswith(("SLURM_", "AWS_")) or name in _OF_LAUNCHERS]:
    del os.environ[_variable]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["HF_HUB_ETAG_TIMEOUT"] = "600"  # as long as a test may take; over 24 days overflows the HTTP client
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}  # Ray stays on loopback

import helpers  # noqa: E402
from hypothesis import settings  # noqa: E402

from augpipe.gpu import choice  # noqa: E402
from augpipe.kernels import devices  # noqa: E402

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

GPU = pytest.param("gpu", marks=pytest.mark.gpu)
HAS_CARD = devices.gpu_present()


def pytest_configure(config):
    config.addinivalue_line("markers", "card(why): needs a real NVIDIA GPU, not the stand-in")


def pytest_collection_modifyitems(items):
    for item in items:
        if card := item.get_closest_marker("card"):
            item.add_marker(pytest.mark.gpu)
            item.add_marker(pytest.mark.skipif(not HAS_CARD, reason=f"needs a card: {', '.join(card.args)}"))


def pytest_terminal_summary(terminalreporter):
    count = sum(("device", "stand-in") in report.user_properties for report in terminalreporter.stats.get("passed", []))
    if count:
        terminalreporter.write_line(f"{count} tests passed on the stand-in for a GPU, which is not a GPU run.")


@pytest.fixture(autouse=True)
def _gpu_or_standin(request):
    if request.node.get_closest_marker("gpu") and not HAS_CARD:
        request.getfixturevalue("standin")


@pytest.fixture(params=["cpu", GPU])
def device(request):
    return request.param


@pytest.fixture(params=["cpu", "cuda-on-host", GPU])
def backend(request):
    if request.param == "cuda-on-host":
        return request.getfixturevalue("host_cuda")
    return devices.backend_for(request.param)


@pytest.fixture(scope="session")
def host_cuda():
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    from host_cuda import HostCuda

    return HostCuda()


@pytest.fixture
def standin(monkeypatch, host_cuda, request):
    """Makes device="gpu" the stand-in, also where there is a card. Yields its `Machine`, for tests to adjust."""
    import cupy
    import standin

    request.node.user_properties.append(("device", "stand-in"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    tests = Path(__file__).parent
    monkeypatch.setenv("PYTHONPATH", f"{tests / 'standin/site'}:{tests}", prepend=":")
    monkeypatch.setenv("STANDIN_GPUS", "1")  # for processes that the test starts
    monkeypatch.setattr(devices, "_gpu", cache(devices._gpu.__wrapped__))
    monkeypatch.setattr(choice, "_passed", {"GPU 0 (stand-in)"})  # spares most tests the start-up check
    monkeypatch.setattr(choice, "_failed", {})
    allocator = cupy.cuda.get_allocator()
    standin.machine.reset()
    standin.install(monkeypatch.setattr)
    yield standin.machine
    cupy.cuda.set_allocator(allocator)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """60 JPEGs of different sizes in three class folders. Read only."""
    return helpers.class_folders(tmp_path_factory.mktemp("photos") / "photos", 60)


@pytest.fixture(scope="session")
def data():
    """The folder of real datasets that AUGPIPE_DATA names."""
    if not os.environ.get("AUGPIPE_DATA"):
        pytest.skip("AUGPIPE_DATA is not set")
    return Path(os.environ["AUGPIPE_DATA"])


@pytest.fixture
def ray(tmp_path_factory, monkeypatch):
    """Without this file, a starting Ray asks the clouds' metadata addresses where it is, even with statistics off."""
    home = helpers.write_tree(tmp_path_factory.getbasetemp() / "home", {"ray_bootstrap_config.yaml": "{}"})
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))  # the kernels
    monkeypatch.setenv("HOME", str(home))
    return pytest.importorskip("ray")


@pytest.fixture
def two_nodes(ray):
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "object_store_memory": 200 << 20}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    cluster.add_node(**node)
    yield cluster
    ray.shutdown()
    cluster.shutdown()
