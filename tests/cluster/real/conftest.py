import pytest

from support.cluster import running_cluster
from support.cluster_cli import ClusterCli


@pytest.fixture(scope="session")
def cluster(daemon, tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster"), daemon) as cluster:
        yield cluster


@pytest.fixture
def laptop(cluster, tmp_path):
    laptop = ClusterCli(tmp_path, cluster)
    yield laptop
    laptop.remove()
