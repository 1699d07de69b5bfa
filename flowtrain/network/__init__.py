"""RAFT, RAFT-small and GMA as one network, at 1/8 or 1/16 scale."""

from longflow.flowtrain.network.config import (
    COMPACT,
    COMPACT_REFINED,
    GMA,
    LARGE,
    RAFT,
    RAFT_SMALL,
    NetworkConfig,
)
from longflow.flowtrain.network.loading import (
    DEFAULT_RUN_DIRECTORY,
    WEIGHTS_KIND,
    find_flow_weights,
    load_network,
)
from longflow.flowtrain.network.module import FlowModule
from longflow.flowtrain.network.raft import FlowNetwork

__all__ = [
    "COMPACT",
    "COMPACT_REFINED",
    "DEFAULT_RUN_DIRECTORY",
    "GMA",
    "LARGE",
    "RAFT",
    "RAFT_SMALL",
    "WEIGHTS_KIND",
    "FlowModule",
    "FlowNetwork",
    "NetworkConfig",
    "find_flow_weights",
    "load_network",
]
