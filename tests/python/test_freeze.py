"""`freeze` keeps packed and folded weights for exactly as long as they are right."""

import copy
import gc
import threading
from pathlib import Path

import pytest
import torch
from torch import nn

import braze


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


def frozen(model, **options):
    return braze.compile(model, freeze=True, fallback=False, **options)


def network():
    model = nn.Sequential(
        nn.Conv2d(8, 16, 1), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(2), nn.Linear(36, 24)
    )
    model(torch.randn(4, 8, 6, 6))
    return model.eval(), torch.randn(2, 8, 6, 6).contiguous(memory_format=torch.channels_last)


def test_weights_are_packed_and_batch_norm_is_folded():
    model, x = network()
    plain = braze.explain(model, x).kernels
    kernels = braze.explain(model, x, freeze=True).kernels
    assert any("sqrt" in kernel.loops for kernel in plain)
    assert not any("sqrt" in kernel.loops for kernel in kernels)
    assert "frozen weights" in kernels[0].schedule
    torch.testing.assert_close(frozen(model)(x), model(x))


def test_is_ignored_while_gradients_are_on():
    model, x = network()
    with torch.enable_grad():
        kernels = braze.explain(model, x, freeze=True).kernels
        frozen(model)(x).sum().backward()
    assert not any("frozen" in kernel.schedule for kernel in kernels)
    assert model[0].weight.grad.any()


def replace_data_twice(model, x):
    for _ in range(2):  # The second tensor is likely to get the address of the original.
        model[0].weight.data = torch.randn_like(model[0].weight)


def update_statistics(model, x):
    model.train()(x * 3)
    model.eval()


def take_a_step(model, x):
    with torch.enable_grad():
        model(x).sum().backward()
    torch.optim.SGD(model.parameters(), lr=1e-3).step()


def take_a_fused_step(model, x):
    with torch.enable_grad():
        model(x).sum().backward()
    torch.optim.AdamW(model.parameters(), lr=0.1, fused=True).step()


CHANGES = {
    "through data": lambda model, x: model[0].weight.data[3, 5].add_(10),
    "through NumPy": lambda model, x: model[0].weight.numpy().__imul__(2),
    "fused optimizer": take_a_fused_step,
    "in place": lambda model, x: model[0].weight.mul_(2),
    "through a view": lambda model, x: model[0].weight[3].zero_(),
    "loaded": lambda model, x: model.load_state_dict(network()[0].state_dict()),
    "assigned": lambda model, x: model.load_state_dict(network()[0].state_dict(), assign=True),
    "new data": replace_data_twice,
    "statistics": update_statistics,
    "optimizer": take_a_step,
    "another graph": lambda model, x: braze.compile(lambda w: w.add_(1))(model[0].weight),
}


@pytest.mark.parametrize("change", CHANGES)
def test_follows_changed_weights(change):
    model, x = network()
    compiled = frozen(model)
    before = compiled(x)
    CHANGES[change](model, x)
    assert not torch.allclose(model(x), before)
    torch.testing.assert_close(compiled(x), model(x))


def in_a_vector(layer, _folder):
    vector = nn.utils.parameters_to_vector(layer.parameters())
    nn.utils.vector_to_parameters(vector, layer.parameters())
    return vector


def from_numpy(layer, _folder):
    array = layer.weight.numpy().copy()
    layer.weight.data = torch.from_numpy(array)
    return array


def from_a_file(layer, folder, mmap=True):
    torch.save(layer.state_dict(), folder / "layer.pt")
    layer.load_state_dict(torch.load(folder / "layer.pt", mmap=mmap), assign=True)
    return layer.weight.data


ALIASES = {
    "data": lambda layer, _: layer.weight.data,
    "to NumPy": lambda layer, _: layer.weight.numpy(),
    "from NumPy": from_numpy,
    "vector": in_a_vector,
    "shared": lambda layer, _: layer.share_memory().weight.data,
    "read": lambda layer, folder: from_a_file(layer, folder, mmap=False),
    "mapped": from_a_file,
}


@pytest.mark.parametrize("alias", ALIASES)
def test_each_graph_sees_one_element_written_through_an_old_alias(alias, tmp_path):
    layer, x = nn.Linear(300, 200), torch.ones(32, 300)
    elements = ALIASES[alias](layer, tmp_path).reshape(-1)
    graphs = [frozen(lambda x: layer(x) + 0.0), frozen(lambda x: layer(x) * 1.0)]
    for position in (0, 31000, 31001, 59999):
        for compiled in graphs * 2:
            torch.testing.assert_close(compiled(x), layer(x), rtol=0, atol=1e-4)
        elements[position] += 1


def test_calls_leave_a_weight_marked_as_unwritten():
    layer, x, total = nn.Linear(300, 200), torch.ones(32, 300), torch.zeros(32, 200)
    address, compiled = layer.weight.data_ptr(), frozen(lambda x: total.add_(layer(x)))
    unfrozen = braze.compile(layer)
    for _ in range(2):
        compiled(x)
        torch.testing.assert_close(unfrozen(x), x @ layer.weight.clone().T + layer.bias.clone())
        assert torch._C._is_cow_tensor(layer.weight)
    assert layer.weight.data_ptr() == address


def test_modules_that_share_a_graph_keep_their_own_weights():
    models = [network()[0] for _ in range(3)]
    x = network()[1]
    compiled = frozen(lambda model, x: model(x))
    graphs = braze.stats()["graphs_compiled"]
    for model in models * 2:
        torch.testing.assert_close(compiled(model, x), model(x))
    assert braze.stats()["graphs_compiled"] == graphs + 1


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("memory", torch.randn(200, 200))
        self.weight = nn.Parameter(torch.randn(8, 200))

    def forward(self, x):
        self.memory.mul_(0.5)
        constant = self.weight.exp()
        written = constant.index_copy(0, torch.tensor([1]), x[:1])
        return x @ self.memory.t(), constant, written


def test_changed_buffers_and_returned_constants_are_not_kept():
    model, x = Stateful(), torch.randn(30, 200)
    eager, compiled = copy.deepcopy(model), frozen(model)
    for _ in range(3):
        results = compiled(x)
        torch.testing.assert_close(results, eager(x), rtol=1e-5, atol=1e-4)
        results[1].zero_()


def test_weights_made_in_inference_mode_are_read_on_each_call():
    with torch.inference_mode():
        model, x = nn.Linear(40, 40), torch.randn(30, 40)
        compiled = frozen(model)
        compiled(x)
        model.weight.mul_(2)
        torch.testing.assert_close(compiled(x), model(x))


@pytest.mark.parametrize("dynamic", [False, True])
def test_convolutions_that_onednn_does_are_frozen_too(dynamic):
    model = nn.Sequential(nn.ConvTranspose2d(20, 12, 3, 2), nn.Conv2d(12, 12, 3, groups=4))
    compiled = frozen(model, dynamic=dynamic)
    for size in (5, 5, 11):
        x = torch.randn(2, 20, size, 7)
        torch.testing.assert_close(compiled(x), model(x))
        model[0].weight.mul_(0.5)


def test_can_be_verified():
    model, x = network()
    with torch.inference_mode():
        torch.testing.assert_close(frozen(model, verify=True)(x), model(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_one_packing_serves_every_size(dtype):
    model = nn.Sequential(nn.Linear(70, 150), nn.GELU(), nn.Linear(150, 9)).to(dtype)
    compiled = frozen(model, dynamic=True)
    tolerances = {} if dtype == torch.float32 else {"rtol": 0, "atol": 2**-7}
    for rows in (37, 2, 3, 600):
        x = torch.randn(rows, 70, dtype=dtype)
        torch.testing.assert_close(compiled(x), model(x), **tolerances)


def test_threads_share_frozen_weights():
    model, x = network()
    compiled, expected = frozen(model), model(x)
    compiled(x)
    results = []

    @torch.no_grad()
    def work():
        for _ in range(50):
            model[0].weight.mul_(1)
            results.append(compiled(x))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.testing.assert_close(results, [expected] * 200)


def test_packed_weights_are_freed_with_their_module():
    def resident_mib():
        return int(Path("/proc/self/statm").read_text().split()[1]) / 256

    compiled, x = frozen(lambda model, x: model(x)), torch.randn(8, 4096)
    compiled(nn.Linear(4096, 4096), x)
    model = nn.Linear(4096, 4096)
    compiled(model, x)
    gc.collect()
    before = resident_mib()
    del model
    gc.collect()
    assert before - resident_mib() > 120  # 64 MiB of weights, and as much again of their copy.
