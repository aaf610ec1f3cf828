import pytest
import torch

from nextpick.errors import InputError
from nextpick_training.trainer.device import choose_device


@pytest.fixture(autouse=True)
def gpu_is_found(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    choose_device.cache_clear()
    yield
    choose_device.cache_clear()


def test_a_gpu_that_works_is_chosen(monkeypatch):
    monkeypatch.setattr(torch, "ones", lambda *shape, device: torch.zeros(shape))
    assert (choose_device("auto"), choose_device("cpu")) == ("cuda", "cpu")


def test_without_a_gpu_the_cpu_is_chosen(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto") == "cpu"
    with pytest.raises(InputError, match="no CUDA device"):
        choose_device("cuda")


def test_a_gpu_that_torch_has_no_code_for_is_passed_over_with_the_reason(monkeypatch, capsys):
    def fail(*shape, device):
        raise RuntimeError("CUDA error: no kernel image is available\nAdvice on debugging")

    monkeypatch.setattr(torch, "ones", fail)
    assert [choose_device("auto"), choose_device("auto")] == ["cpu", "cpu"]
    assert capsys.readouterr().err.count("(CUDA error: no kernel image is available)") == 1
    with pytest.raises(InputError, match="no kernel image"):
        choose_device("cuda")
