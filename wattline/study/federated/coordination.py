"""The server's whole job: to train local models and the averaged one, and score them side by side."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from wattline.errors import WattlineError
from wattline.models.bundle import Bundle
from wattline.models.stopping import Stopping
from wattline.models.tabular.trained import TrainedLearner
from wattline.study.federated import power, table
from wattline.study.federated.averaging import best_of
from wattline.study.federated.client import Errors
from wattline.study.federated.client_pool import ClientPool

RULES = ("average", "best")
_MAX_ROUNDS = 10_000
"""Chosen to catch a slip of the keyboard: it is 25 times the default."""


@dataclass(frozen=True)
class Plan:
    """The options of a federation's server. A bad one raises `WattlineError`."""

    rule: str = "average"
    """Which global model is kept."""
    rounds: int = Stopping.rounds
    tolerance: float = Stopping.tolerance

    def __post_init__(self) -> None:
        if self.rule not in RULES:
            raise WattlineError(f"Unknown rule {self.rule!r}; use {' or '.join(RULES)}.")
        if not (1 <= self.rounds <= _MAX_ROUNDS and 0 <= self.tolerance < 1):
            raise WattlineError(f"--rounds takes 1 to {_MAX_ROUNDS:,}, and --tolerance a share below 1.")


def coordinate(
    pool: ClientPool, task: str, plan: Plan, announce: Callable[[str], None], pooled: Any = None
) -> tuple[Bundle | TrainedLearner, dict[str, Any]]:
    """Run a federation.

    Args:
        pool: The clients.
        task: What they learn: power, or a table's column.
        plan: When to stop, and which model to keep.
        announce: Is told the name of each step as it begins.
        pooled: A client that holds everyone's rows, as a baseline. Only a trial can have one.

    Returns:
        The global model, and the content of `federation.json`.
    """
    train: Any = power.train if task == power.TASK else table.train
    client: Any = power.DepotClient if task == power.TASK else table.TableClient
    stopping = Stopping(plan.rounds, plan.tolerance)
    averaged, losses = train(pool, stopping, announce)
    announce("Training each client alone")
    own = pool.ask(client.train_alone, bool)(stopping)
    local = {
        name: (one := {each.learner: each for each in candidates})[best_of(one)] for name, candidates in own.items()
    }
    winner = best_of(local)
    models = {"average": averaged, "best": local[winner].model}
    if pooled:
        announce("Training on everyone's rows, for comparison")
        models["pooled"], _ = train(ClientPool.of_one(pooled), stopping, lambda _: None)

    errors = {"local": {name: candidate.test for name, candidate in local.items()}}
    errors |= {name: pool.ask(client.score_on_test)(model) for name, model in models.items()}
    scored_by_all = set.intersection(*map(set, errors.values()))
    result: dict[str, Any] = {
        "task": task,
        "rule": plan.rule,
        "clients": pool.rows,
        "rounds": len(losses) - 1,
        "converged": len(losses) <= plan.rounds,
        "losses": losses,
        "best": {"client": winner, "learner": local[winner].learner},
        "models": {name: _scores(parts, scored_by_all) for name, parts in errors.items()},
        "local_learners": {name: {one.learner: one.test.scores() for one in own[name]} for name in own},
    }
    model: Bundle | TrainedLearner
    if task == power.TASK:
        model = Bundle(models[plan.rule])
    else:
        announce("Explaining the global model")
        model, result["importance"] = table.finish(pool, models[plan.rule])
    incidents = [{"client": name, "what": what, "times": times} for (name, what), times in pool.incidents.items()]
    return model, result | {"incidents": incidents}


def _scores(parts: Mapping[str, Errors], scored_by_all: set[str]) -> dict[str, Any]:
    """Over the clients that scored every model, so that all are compared on the same rows."""
    names = sorted(scored_by_all or parts)
    by_client = {name: parts[name].scores() for name in names}
    return Errors.together([parts[name] for name in names]).scores() | {"by_client": by_client}
