import pytest
import torch

from longflow.errors import LongflowError
from longflow.runtime.devices import select_device_config


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [({"avx512_bf16": True}, "bf16"), ({"avx512_bf16": False}, "fp32"), ({}, "fp32")],
)
def test_auto_precision_is_bf16_only_with_native_cpu_support(monkeypatch, capabilities, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert select_device_config("auto", "cpu").precision == expected


@pytest.mark.parametrize(("precision", "dtype"), [("fp32", torch.float32), ("bf16", torch.bfloat16)])
def test_autocast_uses_the_precision(precision, dtype):
    with select_device_config(precision, "cpu").autocast():
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == dtype


def test_unknown_device_and_precision_are_rejected():
    with pytest.raises(LongflowError, match="no device 'cuda:99'"):
        select_device_config(device="cuda:99")
    with pytest.raises(LongflowError, match="precision is 'int4'"):
        select_device_config("int4")
