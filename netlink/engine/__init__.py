"""Engines, each in a worker process and behind one protocol. They know graphs and nothing of layers."""

from netlink.engine.pool import ask, evaluate, lease, shutdown
from netlink.engine.process import Worker
from netlink.engine.protocol import Feed, Precision, Program, Rows, Target, TrainerState, TrainingJob, UpdateRule

__all__ = [
    "Feed",
    "Precision",
    "Program",
    "Rows",
    "Target",
    "TrainerState",
    "TrainingJob",
    "UpdateRule",
    "Worker",
    "ask",
    "evaluate",
    "lease",
    "shutdown",
]
