import numpy as np
import pytest
import torch

from warband.policies.algorithms.optimizers import AdamMuonOptimizer, ParameterGroup


def create_parameters(matrix_shape):
    return [torch.zeros(matrix_shape), torch.zeros(5, 64), torch.zeros(64)]


def create_muon(parameters):
    named = dict(zip(("matrix", "head", "bias"), parameters, strict=True))
    return AdamMuonOptimizer({"all": ParameterGroup(named, lr=0.1)}, eps=1e-5, use_muon=True)


def set_same_random_gradients(first_parameters, second_parameters):
    for first, second in zip(first_parameters, second_parameters, strict=True):
        first.grad = torch.randn(first.shape)
        second.grad = first.grad.clone()


@pytest.mark.parametrize("shape", [(40, 64), (64, 40), (32, 32)])
def test_steps_match_torch_muon_for_large_matrices_and_torch_adam_for_the_rest(shape):
    torch.manual_seed(0)
    actual, expected = create_parameters(shape), create_parameters(shape)
    optimizers = [
        create_muon(actual),
        torch.optim.Muon(expected[:1], 0.1, 0, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(expected[1:], 0.1, eps=1e-5),
    ]
    for _ in range(4):
        set_same_random_gradients(actual, expected)
        for optimizer in optimizers:
            optimizer.step()
    assert (actual[0] - expected[0]).norm() < 0.03 * expected[0].norm()  # torch's uses bfloat16
    torch.testing.assert_close(actual[1:], expected[1:])


@pytest.mark.parametrize("convert", [torch.as_tensor, np.asarray], ids=["tensors", "arrays"])
def test_load_state_dict_copies_the_state_and_continues_exactly(convert):
    original_parameters = create_parameters((32, 32))
    original = create_muon(original_parameters)
    set_same_random_gradients(original_parameters, create_parameters((32, 32)))
    original.step()
    restored_parameters = [parameter.clone() for parameter in original_parameters]
    restored = create_muon(restored_parameters)
    restored.load_state_dict({key: convert(v) for key, v in original.state_dict().items()})

    set_same_random_gradients(original_parameters, restored_parameters)
    original.step()
    restored.step()
    assert all(map(torch.equal, restored_parameters, original_parameters))
    assert restored.state_dict()["bias/step"] == 2
