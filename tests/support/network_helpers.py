"""Reference layers, built from torch's own cells, and comparisons for network tests."""

import torch
from torch.func import functional_call


def call_torch_cell(cell_class, weight_ih, weight_hh, bias_ih, bias_hh, x, state):
    """Run one step of torch's `cell_class` with the given weights and `[size, 1]` biases."""
    cell = cell_class(weight_ih.shape[1], weight_hh.shape[1], device="meta")
    parameters = {
        "weight_ih": weight_ih,
        "weight_hh": weight_hh,
        "bias_ih": bias_ih[:, 0],
        "bias_hh": bias_hh[:, 0],
    }
    return functional_call(cell, parameters, (x, state))


def step_reference_lstm(weight_ih, weight_hh, bias, x, state):
    """Return the next `state`, which concatenates the hidden state and the cell state."""
    weights = (weight_ih, weight_hh, bias, torch.zeros_like(bias))
    return torch.cat(call_torch_cell(torch.nn.LSTMCell, *weights, x, state.chunk(2)))


def perturb_parameters(module):
    """Add noise to the parameters of `module`, so that no zero hides an error, and return it."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return module


def assert_outputs_and_gradients_close(actual, expected, parameters):
    """Compare two outputs, and the gradients of a random projection of each by `parameters`."""
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    projection = torch.randn_like(actual)
    parameters = list(parameters)
    actual_gradients, expected_gradients = (
        torch.autograd.grad(output, parameters, projection, materialize_grads=True)
        for output in (actual, expected)
    )
    torch.testing.assert_close(actual_gradients, expected_gradients, atol=1e-4, rtol=1e-4)
