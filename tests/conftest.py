import os
from pathlib import Path

import pytest

for _variable in [
    name for name in os.environ if name.startswith(("SLURM_", "AWS_")) or name in ("RANK", "RAY_ADDRESS")
]:
    del os.environ[_variable]
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}  # Ray stays on loopback

import helpers  # noqa: E402
from hypothesis import settings  # noqa: E402

from augpipe.kernels import devices  # noqa: E402

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

GPU = pytest.param("gpu", marks=pytest.mark.gpu)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not devices.gpu_present():
        pytest.skip("no GPU")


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
    import shutil

    if not shutil.which("g++"):
        pytest.skip("needs g++")
    from host_cuda import HostCuda

    return HostCuda()


@pytest.fixture
def pretend_gpu(monkeypatch, host_cuda):
    """Makes device="gpu" take the GPU's path through the job, with the CUDA kernels on the host."""
    import cupy

    monkeypatch.setattr(devices, "gpu_present", lambda: True)
    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: 13000)
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: 1)
    monkeypatch.setattr(devices, "_gpu", lambda device_id: host_cuda)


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
