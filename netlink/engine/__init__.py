"""Engines, each in a worker process and behind one protocol. They know graphs and nothing of layers."""

from netlink.engine.pool import ask, borrow, evaluate, lease, reserve, shutdown
from netlink.engine.process import Worker, WorkerDied
from netlink.engine.protocol import Block, Feed, Precision, Program, Rows, Target, TrainerState, TrainingJob, UpdateRule

__all__ = [
    "Block",
    "Feed",
    "Precision",
    "Program",
    "Rows",
    "Target",
    "TrainerState",
    "TrainingJob",
    "UpdateRule",
    "Worker",
    "WorkerDied",
    "ask",
    "borrow",
    "evaluate",
    "lease",
    "reserve",
    "shutdown",
]
