"""What a model keeps between calls is exported, or refused by name."""

import types

import pytest
import torch

import braze

pytestmark = pytest.mark.filterwarnings("ignore:The tensor attribute")


class Stateful(torch.nn.Module):
    def __init__(self, step, state, is_buffer=False):
        super().__init__()
        self.step, self.helper = step, types.SimpleNamespace(state=torch.zeros(4))
        (self.register_buffer if is_buffer else self.__setattr__)("state", state)

    def forward(self, x):
        return self.step(self, x)


def accumulate(self, x):
    self.state = self.state + x
    return self.state * 2


def count(self, x):
    self.state += 1
    return x * (self.state > 100)


def remember_the_last(self, x):
    last, self.state = x if self.state is None else self.state, x
    return x - last


def remember_the_first(self, x):
    self.state = x.mean() if self.state is None else self.state
    return x - self.state


def keep_a_draw(self, x):
    self.state = torch.rand(4) if self.state is None else self.state
    return x * self.state


def start_once(self, x):
    y, self.state = x + 1 if self.state else x * 2, False
    return y


def collect(self, x):
    self.state.append(x)
    return sum(self.state[-3:])


def accumulate_in_a_helper(self, x):
    return accumulate(self.helper, x)


@pytest.mark.parametrize(
    ("step", "state"),
    [
        (accumulate, torch.zeros(1)),
        (count, 0),
        (remember_the_last, None),
        (remember_the_first, None),
        (keep_a_draw, None),
        (start_once, True),
        (collect, []),
    ],
)
@pytest.mark.parametrize("in_a_function", [False, True])
def test_state_that_python_carries_is_refused_by_name(step, state, in_a_function, tmp_path):
    model = Stateful(step, state)
    with pytest.raises(braze.UnsupportedError, match=r"carries \S*state"):
        braze.export(
            (lambda x: model(x)) if in_a_function else model, torch.ones(4), tmp_path / "m"
        )
    assert model.state is state


def cache_a_table(self, x):
    self.state = torch.arange(4.0).cos() if self.state is None else self.state
    return x * self.state


def only_write(self, x):
    self.state = x.sin()
    return self.state + 1


def count_in_a_tensor(self, x):
    self.calls = self.calls + 1
    return x * self.calls


def delay(self, x):
    oldest, self.state, self.newer = self.newer, x, self.state
    return oldest


def accumulate_in_place(self, x):
    self.last = x
    self.state += x
    return self.state * 2


@pytest.mark.parametrize(
    ("step", "is_buffer"),
    [
        (cache_a_table, False),
        (only_write, False),
        (accumulate_in_place, False),
        (accumulate_in_place, True),
        (accumulate, True),
        (accumulate, False),
        (accumulate_in_a_helper, False),
        (delay, True),
        (count_in_a_tensor, False),
    ],
)
@pytest.mark.parametrize("in_a_function", [False, True])
def test_caches_logs_and_rebound_tensors_are_exported(step, is_buffer, in_a_function, tmp_path):
    model = Stateful(step, None if step is cache_a_table else torch.zeros(4), is_buffer)
    model.register_buffer("newer", torch.ones(4))
    model.calls = torch.tensor(0)
    braze.export((lambda x: model(x)) if in_a_function else model, torch.ones(4), tmp_path / "m")
    loaded = braze.load(tmp_path / "m")
    for x in torch.randn(4, 4):
        torch.testing.assert_close(loaded(x), model(x))


@pytest.mark.parametrize("part", [slice(0, 4), slice(2, 6), slice(4, 8), None])
@pytest.mark.parametrize("changes", [False, True])
def test_buffers_that_share_memory_are_right_or_refused(part, changes, tmp_path):
    whole = torch.arange(8.0)
    model = Stateful(lambda m, x: (m.state.add_(x) if changes else x) + m.other, whole[:4], True)
    model.register_buffer("other", whole[part] if part else model.state)
    if changes and part in (slice(0, 4), slice(2, 6)):
        with pytest.raises(braze.UnsupportedError, match="state and other: they share memory"):
            braze.export(model, torch.ones(4), tmp_path / "m")
        return
    braze.export(model, torch.ones(4), tmp_path / "m")
    loaded = braze.load(tmp_path / "m")
    for x in torch.randn(4, 4):
        torch.testing.assert_close(loaded(x), model(x))


@pytest.mark.parametrize("least", [0, 1])
def test_an_empty_batch_runs_if_its_dim_allows_it(least, tmp_path):
    layer = torch.nn.Linear(4, 3)
    model = Stateful(lambda m, x: (m.state(x).relu(), x.sum(0) + 1), layer)
    batch = torch.export.Dim("batch", min=least)
    braze.export(model, torch.ones(5, 4), tmp_path / "m", ({0: batch},))
    loaded, x = braze.load(tmp_path / "m"), torch.ones(0, 4)
    if least:
        with pytest.raises(ValueError, match="at least 1"):
            loaded(x)
    else:
        torch.testing.assert_close(loaded(x), model(x))
