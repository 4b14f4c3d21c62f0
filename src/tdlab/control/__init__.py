"""Agents that learn action values while they act."""

from tdlab.control.agent import Agent
from tdlab.control.environments import features_for
from tdlab.control.methods import DifferentialSarsa, ExpectedSarsa, GreedyGQ, QLearning, Sarsa

__all__ = ["Agent", "DifferentialSarsa", "ExpectedSarsa", "GreedyGQ", "QLearning", "Sarsa", "features_for"]
