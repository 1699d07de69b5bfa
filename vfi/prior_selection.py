"""Selection of the flow prior for `finetune`."""

import logging

from longflow.flowtrain.network import (
    DEFAULT_RUN_DIRECTORY,
    WEIGHTS_KIND,
    FlowNetwork,
    find_flow_weights,
    load_network,
)
from longflow.flowtrain.network.loading import read_network
from longflow.io.paths import StrPath
from longflow.io.run_directory import list_run_weights
from longflow.io.weights import compute_weights_digest
from longflow.vfi.model import InterpolationModel

log = logging.getLogger(__name__)


def select_flow_prior(
    weights: StrPath | None, pretrained: InterpolationModel | None, resumed_digest: str | None
) -> FlowNetwork:
    """Load the flow network `weights`, or the default if that is None.

    From scratch, the default is the default flow run if it exists. `pretrained` weights keep their own prior,
    since that run may be a short trial. Otherwise the default is the packaged weights.

    `resumed_digest` identifies the prior of the run that is being resumed. That prior is preferred, since the
    flow run may have appeared or gained a better stage in the meantime.
    """
    run_paths = list_run_weights(DEFAULT_RUN_DIRECTORY if weights is None else weights, WEIGHTS_KIND)
    if resumed_digest is not None:
        for path in [*reversed(run_paths), *([find_flow_weights(None)] if weights is None else [])]:
            if compute_settings_digest(read_network(path)) == resumed_digest:
                return load_network(path)
    if weights is not None:
        return load_network(weights)
    if pretrained is not None:
        if run_paths:
            log.info(
                "With --init, %s is the flow prior only if --flow-prior names it.", DEFAULT_RUN_DIRECTORY
            )
        return pretrained.prior or load_network()
    if run_paths:
        log.info(
            "The flow prior is your run in %s. For the packaged weights, pass --flow-prior %s.",
            DEFAULT_RUN_DIRECTORY,
            find_flow_weights(None),
        )
    return load_network(DEFAULT_RUN_DIRECTORY if run_paths else None)


def compute_settings_digest(network: FlowNetwork | InterpolationModel) -> str:
    """Return the digest by which a run's settings identify its initial weights and its flow prior."""
    return compute_weights_digest(network)[:16]
