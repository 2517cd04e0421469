"""The transfer of a batch's attention tensors to the host."""

import numpy as np
import torch

from nmt.alignment.attention_extraction import copy_to_host


def test_tensors_on_a_device_are_copied_with_one_transfer(monkeypatch):
    tensors = [torch.arange(24.0).view(2, 3, 4).permute(2, 0, 1), torch.empty(2, 0, 0), torch.ones(5)]
    transferred_sizes = []
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: transferred_sizes.append(tensor.numel()) or tensor)
    for array, tensor in zip(copy_to_host(tensors), tensors, strict=True):
        np.testing.assert_array_equal(array, tensor.numpy(), strict=True)
    assert transferred_sizes == [29]
