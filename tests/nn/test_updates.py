import copy

import numpy as np
import pytest
from scipy import sparse

import tdlab as td
from tdlab import reproduce

torch = pytest.importorskip("torch")
nn = pytest.importorskip("tdlab.nn")
flat = torch.nn.utils.parameters_to_vector
METHODS = ["TD", "GTD2", "TDC", "TDRC"]


def network(inputs=4, dtype=torch.float64):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(inputs, 2), torch.nn.Tanh(), torch.nn.Linear(2, 1)).to(dtype)


def random_rows(predictions=(), **changes):
    rng = np.random.default_rng(0)
    x, (terminated, truncated) = rng.normal(size=(81, 4)), rng.random((2, 80)) < 0.1
    rows = td.Transitions(
        x[:-1], rng.normal(size=(80, *predictions)), x[1:], 0.9, rng.choice([0, 0.5, 2], 80), terminated, truncated
    )
    return td.Transitions(**rows.arrays() | changes)


@pytest.mark.parametrize("predictions", [(), (3,)])
@pytest.mark.parametrize("name", METHODS)
def test_a_linear_module_matches_the_linear_learner(name, predictions):
    data, module = random_rows(predictions), torch.nn.Linear(4, *predictions or (1,), bias=False).double()
    settings = {} if name == "TD" else {"secondary_step_size": 0.05}
    settings |= {"regularization": 0.7} if name == "TDRC" else {}
    start = module.weight.detach().numpy().T.reshape(4, *predictions)
    linear = getattr(td, name)(0.02, initial_weights=start, **settings).fit(data)
    learner = getattr(nn, name)(module, 0.02, **settings).fit(data[:30])
    learner.partial_fit(td.Transitions(**data[30:79].arrays() | {"features": sparse.csr_array(data.features[30:79])}))
    learner.step(data.features[79], data.rewards[79], data.next_features[79], 0.9, data.ratios[79], data.terminated[79])
    np.testing.assert_allclose(learner.predict(np.eye(4)), linear.weights, atol=1e-10, rtol=0)
    if name != "TD":
        ours = next(learner.secondary.parameters()).detach().numpy().T.reshape(4, *predictions)
        np.testing.assert_allclose(ours, linear.secondary_weights, atol=1e-10, rtol=0)


class SmallMDP:
    """Twelve states, and a network of seven parameters whose values and slopes are written out in NumPy."""

    def __init__(self):
        rng = np.random.default_rng(1)
        self.x, self.theta = np.linspace(-3, 3, 12), np.array([1.5, -0.8, 1.0, 1.2, 0.9, -1.1, 0.3])
        state, action, self.successor = np.indices((12, 2, 12)).reshape(3, -1)
        moves, target = rng.dirichlet(np.full(12, 0.3), (12, 2)), rng.dirichlet([1, 1], 12)
        self.state, self.rewards = state, rng.normal(size=(12, 2))[state, action]
        self.ends, self.chance = self.successor == 0, target[state, action] * moves.ravel() / 12
        # Every outcome is one row, and its ratio turns the mean over rows into the target's expectation.
        x, ratios = self.x[:, None], self.chance * len(state)
        self.data = td.Transitions(x[state], self.rewards, x[self.successor], 0.9, ratios, self.ends)

    def parts(self, theta):
        w, b, v, c = np.split(theta, [2, 4, 6])
        hidden = np.tanh(np.outer(self.x, w) + b)
        values, inner = hidden @ v + c, v * (1 - hidden**2)
        slopes = np.column_stack([inner * self.x[:, None], inner, hidden, np.ones(12)])
        errors = self.rewards + 0.9 * ~self.ends * values[self.successor] - values[self.state]
        mean_update = (self.chance * errors) @ slopes[self.state]
        return slopes, mean_update, np.linalg.solve(slopes.T @ slopes / 12, mean_update)

    def projected_bellman_error(self, theta):
        _, mean_update, h = self.parts(theta)
        return mean_update @ h


@pytest.mark.parametrize("name", ["gtd2_loss", "tdc_loss"])
def test_the_mean_update_is_minus_half_the_gradient_of_the_projected_bellman_error(name):
    task, module = SmallMDP(), network(1)
    (slopes, _, h), secondary = task.parts(task.theta), nn.secondary_weights(module)
    torch.nn.utils.vector_to_parameters(torch.tensor(task.theta), module.parameters())
    torch.nn.utils.vector_to_parameters(torch.tensor(h), secondary.parameters())
    getattr(nn, name)(module, secondary, task.data).backward()
    error = task.projected_bellman_error
    wanted = np.array([error(task.theta - step) - error(task.theta + step) for step in 1e-5 * np.eye(7)]) / 4e-5
    np.testing.assert_allclose(-flat(p.grad for p in module.parameters()), wanted, atol=1e-6, rtol=0)
    np.testing.assert_allclose(flat(p.grad for p in secondary), 0, atol=1e-10)

    change = slopes[task.state] - 0.9 * ~task.ends[:, None] * slopes[task.successor]
    without_hessian = (task.chance * (slopes @ h)[task.state]) @ change
    assert np.abs(without_hessian - wanted).max() > 1e-2


def test_on_the_spiral_td_diverges_and_gradient_td_converges():
    result = reproduce.run("spiral")
    ours = {each.quantity: each.ours for each in result.comparisons}
    assert [each.agrees for each in result.comparisons if each.reference] == [True] * 3
    start = ours["root value error at the start"]
    assert ours["TD: final root value error"] > 50 * start
    assert max(ours[f"{name}: final root value error"] for name in ("GTD2", "TDC")) < start / 50


def test_the_head_sends_no_gradient_into_the_module():
    module, data = network(), random_rows()
    head = nn.correction_head(module)
    corrected, plain = (
        flat(torch.autograd.grad(loss, list(module.parameters())))
        for loss in (nn.tdrc_loss(module, head, data), nn.td_loss(module, data))
    )
    assert torch.equal(corrected, plain)


def test_a_loop_of_ones_own_on_tensors_matches_the_learner():
    data, module = random_rows(), network()
    learner = nn.TDC(copy.deepcopy(module), 0.01, batch_size=80, optimizer=torch.optim.Adam).fit(data, passes=5)
    secondary = nn.secondary_weights(module)
    optimizer = torch.optim.Adam([*module.parameters(), *secondary], lr=0.01)
    x, rewards, next_x, ratios, ends = (
        torch.tensor(getattr(data, name)) for name in ("features", "rewards", "next_features", "ratios", "terminated")
    )
    for _ in range(5):
        optimizer.zero_grad()
        nn.tdc_loss(module, secondary, nn.Batch(x, rewards[:, None], next_x, 0.9, ratios, ends)).backward()
        optimizer.step()
    assert torch.allclose(flat(module.parameters()), flat(learner.module.parameters()), atol=1e-10, rtol=0)


@pytest.mark.parametrize("name", METHODS)
def test_frozen_unused_and_normalising_layers_in_float32(name):
    module = torch.nn.Sequential(torch.nn.BatchNorm1d(4), *network(dtype=torch.float32))
    module.register_parameter("unused", torch.nn.Parameter(torch.ones(2)))
    frozen, last = module[1].requires_grad_(False).weight.clone(), module[3].weight.clone()
    learner = getattr(nn, name)(module, batch_size=16).fit(random_rows())
    assert torch.equal(module[1].weight, frozen)
    assert not torch.equal(module[3].weight, last)
    assert learner.predict(np.ones(4)) == pytest.approx(learner.predict(torch.ones(2, 4))[0], abs=1e-6)
    assert module.training


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"next_features": np.where(np.arange(80)[:, None] == 70, np.nan, np.ones(4))}, r"next_features\[70, 0\]"),
        ({"features": np.ones((80, 5)), "next_features": np.ones((80, 5))}, r"shape \(80, 5\)"),
        ({"rewards": np.ones((80, 2)), "discount": 0.9}, "one output for each reward"),
    ],
)
def test_bad_input_leaves_the_learner_as_it_was(changes, cause):
    hurt, spared = (nn.GTD2(network(), batch_size=8, optimizer=torch.optim.Adam).fit(random_rows()) for _ in range(2))
    with pytest.raises(td.InputError, match=cause):
        hurt.partial_fit(random_rows(**changes))
    assert torch.equal(*(flat(each.partial_fit(random_rows()).module.parameters()) for each in (hurt, spared)))


def test_divergence_is_raised_and_undone():
    module = torch.nn.Linear(1, 1, bias=False)
    before, data = module.weight.clone(), td.Transitions([[1.0]], [0.0], [[2.0]], 0.9)
    learner = nn.TD(module, 0.5)
    with pytest.raises(td.DivergenceError):
        learner.fit(data, passes=100)
    assert torch.equal(module.weight, before)
    with pytest.raises(td.DivergenceError):
        learner.predict([1.0])
    assert learner.fit(data).predict([1.0]) == pytest.approx(1.4 * before.item())


def test_an_interrupted_call_is_undone():
    def step_size(update):
        if update == 5:
            raise KeyboardInterrupt
        return 0.01

    learner = nn.GTD2(network(), step_size)
    with pytest.raises(KeyboardInterrupt):
        learner.partial_fit(random_rows())
    assert learner.updates == 0
    assert torch.equal(flat(learner.module.parameters()), flat(network().parameters()))


@pytest.mark.parametrize("name", METHODS)
def test_batch_statistics_are_shared_by_a_state_and_its_successor(name):
    x = np.tile(np.arange(4.0), 16)[:, None]
    data = td.Transitions(x, np.ones(64), x + 1, 1.0, terminated=x[:, 0] == 3)
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.BatchNorm1d(1), torch.nn.Linear(1, 1))
    learner = getattr(nn, name)(module, 0.1, batch_size=64).fit(data, passes=600)
    np.testing.assert_allclose(learner.predict(x[:4]), [4, 3, 2, 1], atol=0.1)
    with pytest.raises(td.InputError, match="one transition"):
        learner.step(x[0], 1.0, x[1], 1.0)


def normalised(dtype=torch.float64):
    return torch.nn.Sequential(torch.nn.BatchNorm1d(4), *network()).to(dtype)


@pytest.mark.parametrize(
    ("name", "optimizer", "dtype"),
    [
        ("TD", torch.optim.SGD, torch.float32),
        ("TD", torch.optim.Adam, torch.bfloat16),
        ("GTD2", torch.optim.Adam, torch.float32),
        ("TDC", torch.optim.NAdam, torch.float64),
        ("TDRC", torch.optim.Adagrad, torch.float64),
    ],
)
def test_a_saved_learner_resumes_exactly(name, optimizer, dtype, tmp_path):
    whole, resumed = (
        getattr(nn, name)(normalised(dtype), lambda update: 0.1 / (5 + update), batch_size=16, optimizer=optimizer)
        for _ in range(2)
    )
    whole.fit(random_rows()).save(tmp_path / "network.npz")
    resumed.restore(tmp_path / "network.npz")
    for learner in (whole, resumed):
        learner.partial_fit(random_rows(), passes=2)
    assert resumed.updates == 15
    torch.testing.assert_close(resumed.module.state_dict(), whole.module.state_dict(), rtol=0, atol=0)


def test_a_file_of_another_learner_is_refused_and_changes_nothing(tmp_path):
    path, linear = tmp_path / "network.npz", tmp_path / "linear.npz"
    nn.TDC(network()).fit(random_rows()).save(path)
    td.TD().fit(random_rows()).save(linear)
    for learner, file, cause in [
        (nn.GTD2(network()), path, "method TDC"),
        (nn.TDC(network(), optimizer=torch.optim.Adam), path, "optimiser SGD"),
        (nn.TDC(network(3)), path, r"0.weight \(2, 4\)"),
        (nn.TDC(network()), linear, "kind 'learner'"),
    ]:
        before = flat(learner.module.parameters())
        with pytest.raises(td.InputError, match=cause):
            learner.restore(file)
        assert torch.equal(flat(learner.module.parameters()), before)
    with pytest.raises(td.InputError, match="restore"):
        td.load(path)
