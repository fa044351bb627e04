"""Starts Ray on this machine alone: it listens on loopback, and contacts nothing else."""

import os
from unittest import mock

import ray
from ray._private import node, ray_constants


def start(**options):
    """As `ray.init`. The settings stay, because Ray starts itself anew if used after a shutdown."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Otherwise Ray finds its address by opening a socket to a public DNS server, and listens there.
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False).start()
    # Even with the dashboard and usage statistics off, this server asks the clouds' metadata
    # addresses where it is running, and no option stops it. Ray Data works without it.
    mock.patch.object(node.Node, "start_api_server").start()
    # So would the search for a TPU's type, on a machine that has one.
    ray.init("local", include_dashboard=False, resources={"TPU": 0}, **options)
