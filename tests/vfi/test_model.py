from dataclasses import replace

import pytest

from longflow.errors import LongflowError
from longflow.flowtrain.network import NetworkConfig
from longflow.vfi.model import ModelConfig
from support.vfi import TINY_VFI_CONFIG

PRIOR_INITIALIZED_CONFIG = replace(TINY_VFI_CONFIG, seeded=True)


def test_digest_format_is_stable():
    """Interrupted video jobs store a digest of this text, and do not resume if it changes."""
    assert ModelConfig(PRIOR_INITIALIZED_CONFIG, NetworkConfig()).format_for_digest() == (
        "ModelConfig(network=NetworkConfig(width=4, depth=2, seeded=True, bounded_flow=False, "
        "cross_fade=False, aligned=False, cubic=False, guarded=False), prior=NetworkConfig(scale=8, "
        "encoder_widths=(64, 96, 128), blocks_per_stage=2, bottleneck=False, feature_width=256, "
        "hidden_width=128, context_width=128, radius=4, lookup_widths=(256, 192), flow_widths=(128, 64), "
        "motion_width=128, separable_gru=True, head_width=256, mask_width=256, attention=False, "
        "iterations=12, cosine_features=False, probability_pooling=False, global_matching=False, "
        "borrowing=False, refinements=0, max_pixels=None, enlargement=1.0, second_scale=False, "
        "polishing=0))"
    )
    assert ModelConfig(TINY_VFI_CONFIG).format_for_digest().endswith("guarded=False), prior=None)")


@pytest.mark.parametrize(
    ("network", "prior"), [(PRIOR_INITIALIZED_CONFIG, None), (TINY_VFI_CONFIG, NetworkConfig())]
)
def test_seeded_flag_must_match_presence_of_prior(network, prior):
    with pytest.raises(LongflowError, match=r"network\.seeded is"):
        ModelConfig(network, prior)
