import copy
import itertools
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tdlab as td
from tdlab.control import features_for
from tdlab.features import Columns, Fourier, OneHot, Tiles, Traces

BOX = {"low": [-1, -1], "high": [1, 1]}
MAPS = {"tiles": Tiles(3, 4, **BOX), "dense": Fourier(1, **BOX)}
METHODS = {
    "sarsa": (td.Sarsa, {}),
    "true-online": (td.Sarsa, {"true_online": True}),
    "expected": (td.ExpectedSarsa, {}),
    "watkins": (td.QLearning, {}),
    "greedy-gq": (td.GreedyGQ, {"secondary_step_size": 0.01}),
}


class Drift(gymnasium.Env):
    """A noisy walk in a square. Some episodes terminate at its right edge, and the others are truncated."""

    observation_space, action_space = spaces.Box(-1, 1, (2,), np.float64), spaces.Discrete(3, start=-1)

    def __init__(self, edge=0.9):
        self.edge, self.endings = edge, set()

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(-0.5, 0.5, 2), 0
        return self.place, {}

    def step(self, action):
        self.place = (self.place + self.np_random.normal(0.05 * action, 0.2, 2)).clip(-1, 1)
        self.time += 1
        ending = (self.place[0] > self.edge, self.time == 25)
        self.endings.add(ending)
        return self.place, self.place[1] * action + self.np_random.normal(), *ending, {}


class Baird(gymnasium.Env):
    """Six actions lead to any upper state, and the seventh to the lower one (Sutton & Barto, figure 11.1)."""

    observation_space, action_space = spaces.Box(0, 2, (8,), np.float64), spaces.Discrete(7)
    features = np.column_stack([np.diag([2.0] * 6 + [1]), [1] * 6 + [2]])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.features[6], {}

    def step(self, action):
        return self.features[6 if action == 6 else self.np_random.integers(6)], 0.0, False, False, {}


def transcription(method, feature_map, w, env, episodes, alpha, gamma, lam, epsilon, seed):
    """The book's pseudocode on dense vectors. Gives the weights, the returns and the average reward."""
    random, w, h, average, returns = np.random.default_rng(seed), w.copy(), np.zeros_like(w), 0.0, []

    def observe(observation):
        row = feature_map(observation)
        row = row if isinstance(row, np.ndarray) else row.toarray()
        is_best = row @ w == max(row @ w)
        greedy = is_best / is_best.sum()
        policy = epsilon / 3 + (1 - epsilon) * greedy
        return row, greedy, policy, np.searchsorted(policy.cumsum(), random.random(), side="right")

    for _ in range(episodes):
        row, greedy, policy, action = observe(env.reset(seed=int(random.integers(2**31)))[0])
        z, u, old_q, total, ended = np.zeros_like(w), 0.0, 0.0, 0.0, False
        while not ended:
            x, ratio = np.outer(row, np.eye(3)[action]), greedy[action] / policy[action]
            observation, reward, terminated, truncated, _ = env.step(action - 1)
            row, greedy, policy, action = observe(observation)
            target = {"expected": policy, "watkins": greedy, "greedy-gq": greedy}.get(method, np.eye(3)[action])
            next_x = np.outer(row, target) * (not terminated)
            q, next_q = np.vdot(w, x), np.vdot(w, next_x)
            delta = reward - average + gamma * next_q - q
            if method == "true-online":
                z = gamma * lam * z + (1 - alpha * gamma * lam * np.vdot(z, x)) * x
                w += alpha * (delta + q - old_q) * z - alpha * (q - old_q) * x
                old_q = next_q
            elif method == "greedy-gq":
                z = gamma * lam * ratio * z + x
                w += alpha * (delta * z - gamma * (1 - lam * (not truncated)) * np.vdot(h, z) * next_x)
                h += 0.01 * (delta * z - np.vdot(h, x) * x)
            else:
                z, u = gamma * lam * z + x, lam * u + 1
                w += alpha * delta * z
                average += 0.3 * alpha * delta * u if method == "differential" else 0
                z *= method != "watkins" or greedy[action] > 0
            total, ended = total + reward, terminated or truncated
        returns.append(total)
    return w, returns, average


@pytest.mark.parametrize(("features", "trace_decay"), [("tiles", 0), ("tiles", 0.8), ("dense", 0.8)])
@pytest.mark.parametrize("method", METHODS)
def test_each_agent_matches_its_transcription(method, features, trace_decay):
    (kind, own), feature_map, env = METHODS[method], MAPS[features], Drift()
    initial = np.random.default_rng(0).normal(size=(feature_map.width(2), 3)) * (trace_decay > 0)
    settings = {"discount": 0.9, "trace_decay": trace_decay, "exploration": 0.3, "step_size": 0.02, "seed": 5}
    agent = kind(feature_map, 3, initial_weights=initial, **settings, **own)
    returns = agent.train(env, 40)
    weights, expected, _ = transcription(method, feature_map, initial, Drift(), 40, 0.02, 0.9, trace_decay, 0.3, 5)
    assert {(True, False), (False, True)} <= env.endings
    assert_allclose(returns, expected, rtol=0, atol=1e-10)
    assert_allclose(agent.weights, weights, rtol=0, atol=1e-10)
    assert_allclose(agent.action_values([0.1, 0.2]), feature_map([0.1, 0.2]) @ weights, rtol=0, atol=1e-10)


@pytest.mark.parametrize("trace_decay", [0, 0.8])
def test_differential_sarsa_matches_its_transcription(trace_decay):
    tiles, initial = MAPS["tiles"], np.random.default_rng(0).normal(size=(64, 3))
    agent = td.DifferentialSarsa(
        tiles, 3, trace_decay=trace_decay, step_size=0.02, reward_step_ratio=0.3, initial_weights=initial
    )
    agent.train(Drift(edge=2), 30)
    weights, _, average = transcription("differential", tiles, initial, Drift(edge=2), 30, 0.02, 1, trace_decay, 0.1, 0)
    assert_allclose(agent.weights, weights, rtol=0, atol=1e-10)
    assert agent.average_reward == pytest.approx(average, abs=1e-10)
    with pytest.raises(td.InputError, match="never terminates"):
        agent.train(Drift(), 30)


def test_differential_sarsa_prefers_the_loop_with_the_better_average():
    """From state 0, action 0 earns 1 and returns in 2 steps, and action 1 earns 3 at the end of 4: 1/2 against 3/4."""
    agent, state = td.DifferentialSarsa(OneHot(5), 2, step_size=td.Decay(0.2, delay=2000)), 0
    action = agent.start(state)
    for _ in range(10_000):
        reward, state = {0: [(1, 1), (0, 2)][action], 1: (0, 0), 2: (0, 3), 3: (0, 4), 4: (3, 0)}[state]
        action = agent.step(reward, state)
    assert agent.act(0) == 1
    assert agent.average_reward == pytest.approx((0.05 * 1 + 0.95 * 3) / (0.05 * 2 + 0.95 * 4), abs=0.02)


def test_differential_sarsa_finds_the_exact_average_reward_of_the_best_exploring_policy():
    """No state follows itself, so the action values in Σδ telescope, and R̄'s mean is the rewards' up to O(1/steps).

    The rewards' mean has the variance E[δ²]/steps, where δ is the TD error of the exact differential values.
    """
    forward, epsilon, warm_up, steps = np.roll(np.eye(3), 1, axis=1), 0.2, 5000, 40_000
    moves = np.stack([0.8 * forward + 0.2 * forward.T, 0.2 * forward + 0.8 * forward.T], axis=1)
    rewards = np.array([[0, 1.5], [2, 0], [0, 3]])
    policies = (epsilon / 2 + (1 - epsilon) * np.eye(2)[[*greedy]] for greedy in itertools.product((0, 1), repeat=3))
    best = max((td.Task(moves, rewards, np.eye(3), each, each, 1) for each in policies), key=td.Task.average_reward)
    values = best.differential_values()
    errors = rewards[..., None] - best.average_reward() + values - values[:, None, None]
    variance = np.einsum("s,sa,san,san", best.state_distribution(), best.target, moves, errors**2)

    agent = td.DifferentialSarsa(OneHot(3), 2, trace_decay=0, exploration=epsilon, step_size=0.05)
    state, estimates = 0, []
    action = agent.start(state)
    for uniform in np.random.default_rng(1).random(warm_up + steps):
        reward, state = rewards[state, action], moves[state, action].cumsum().searchsorted(uniform)
        action = agent.step(reward, state)
        estimates.append(agent.average_reward)
    assert_array_equal(agent.act([[0], [1], [2]]), best.target.argmax(axis=1))
    assert np.mean(estimates[warm_up:]) == pytest.approx(best.average_reward(), abs=4 * np.sqrt(variance / steps))


@pytest.mark.parametrize("trace_decay", [0, 0.5])
def test_on_bairds_task_q_learning_diverges_and_greedy_gq_does_not(trace_decay, tmp_path):
    initial = np.ones((8, 7))
    initial[6, 6] = 10
    settings = {"trace_decay": trace_decay, "exploration": 1, "initial_weights": initial}
    unstable = td.QLearning(Columns(), 7, **settings)
    with pytest.raises(td.DivergenceError, match="GreedyGQ"):
        unstable.train(Baird(), steps=100_000)
    for use in (lambda: unstable.weights, lambda: unstable.act(np.ones(8)), lambda: unstable.save(tmp_path / "a.npz")):
        with pytest.raises(td.DivergenceError):
            use()
    stable = td.GreedyGQ(Columns(), 7, **settings)
    stable.train(Baird(), steps=unstable.steps)
    assert np.abs(stable.action_values(Baird.features)).max() < np.abs(Baird.features @ initial).max()


@pytest.mark.parametrize("kind", [td.Sarsa, td.ExpectedSarsa, td.QLearning, td.GreedyGQ, td.DifferentialSarsa])
def test_a_saved_or_copied_agent_carries_on_bit_for_bit(kind, tmp_path):
    whole, part = (kind(Tiles(3, 4, size=32, **BOX), 3, seed=3) for _ in range(2))
    returns = whole.train(Drift(edge=2), 12)
    part.train(Drift(edge=2), 5)
    part.save(tmp_path / "agent.npz")
    for resumed in (td.load(tmp_path / "agent.npz"), copy.deepcopy(part), pickle.loads(pickle.dumps(part)), part):
        assert_array_equal(resumed.train(Drift(edge=2), 7), returns[5:])
        assert_array_equal(resumed.weights, whole.weights)
        assert resumed.steps == whole.steps == 300


def test_an_abandoned_episode_leaves_no_trace():
    agent = td.Sarsa(OneHot(3), 1, discount=1, trace_decay=1, step_size=0.5)
    agent.start(0)
    agent.step(2, 1)
    agent.start(2)
    assert agent.step(4, None, terminated=True) is None
    assert agent.weights.tolist() == [[1], [0], [2]]


def test_the_defaults_learn_mountain_car():
    env = gymnasium.make("MountainCar-v0")
    agent = td.Sarsa(features_for(env), 3)
    assert agent.train(env, 300)[-50:].mean() > -165


def test_the_log_has_true_propensities_and_evaluate_reads_it(tmp_path):
    agent, path = td.QLearning(MAPS["tiles"], 3, exploration=0.6), tmp_path / "log.csv"
    returns = agent.train(Drift(), 200, log=path)
    rows = np.genfromtxt(path, delimiter=",", names=True, dtype=None)
    assert len(rows) == agent.steps
    assert_allclose(np.bincount(rows["episode"], rows["reward"]), returns)
    for action in range(3):
        assert np.mean((rows["action"] == action) / rows["propensity"]) == pytest.approx(1, abs=0.1)
    log = td.read_log(path, features="x*")
    assert log.transitions == agent.steps
    assert td.evaluate(log, agent.act, discount=0.5).difference > 0


def test_discrete_observations_each_get_a_feature():
    blackjack = features_for(gymnasium.make("Blackjack-v1"))
    hands = np.array(list(np.ndindex(32, 11, 2)))
    assert sorted(blackjack.indices(hands).ravel()) == list(range(704))
    assert features_for(gymnasium.make("FrozenLake-v1")).width(1) == 16


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda agent: agent.train(Drift()), "how long"),
        (lambda agent: agent.train(Baird(), 1), "actions=7"),
        (lambda agent: agent.train("CartPole-v1", 1), "not an environment"),
        (lambda agent: agent.train(gymnasium.make("Pendulum-v1"), 1), "Discrete"),
        (lambda agent: agent.train(Drift(), 1, log="log.txt"), "parquet"),
        (lambda agent: agent.step(np.nan, [0, 0]), "reward"),
        (lambda agent: agent.step(1, [0, np.nan]), "finite"),
        (lambda agent: agent.step(1, [0, 0, 0]), "have 2 numbers"),
        (lambda agent: agent.step(1, [0, 0], terminated=np.array([True, False])), "True"),
        (lambda agent: agent.act(np.zeros((4, 3))), "have 2 numbers"),
        (lambda _: td.Sarsa(Columns(), 3, initial_weights=1e9).act([1e300]), "overflowed"),
        (lambda _: td.Sarsa(Tiles(), 3).step(1, [0]), "start"),
        (lambda _: td.Sarsa(Tiles(), 3).start([0]), "range"),
        (lambda _: td.Sarsa(Tiles(), 3, exploration=2), "exploration"),
        (lambda _: td.Sarsa(Traces(), 3), "remembers"),
        (lambda _: td.Sarsa(OneHot(2), 3, initial_weights=np.zeros(6)).start(0), r"\(2, 3\)"),
        (lambda _: td.DifferentialSarsa(Tiles(), 3, trace_decay=1), "below 1"),
    ],
)
def test_bad_input_changes_nothing(use, cause):
    agent, twin = (td.Sarsa(Tiles(3, 4, low=-1, high=1), 3) for _ in range(2))
    assert agent.start([0, 0]) == twin.start([0, 0])
    with pytest.raises(td.InputError, match=cause):
        use(agent)
    assert [agent.step(1, [0.5, 0]) for _ in range(9)] == [twin.step(1, [0.5, 0]) for _ in range(9)]
    assert_array_equal(agent.weights, twin.weights)
