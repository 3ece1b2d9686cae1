"""The FT-Transformer of rtdl-revisiting-models, trained on the CPU with its paper's Table 4."""

import copy
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from wattline.arrays import Array
from wattline.errors import require
from wattline.models.learners.contract import Model, Samples
from wattline.state.migrations.learners import named_transformer_header

_SHAPE = ("numbers", "categories", "centre", "scale")
_SEED = 42
"""The paper's."""
_PREDICTED_AT_ONCE = 512
"""Rows. It is the size of a batch in training, so that predicting needs no more memory."""


@dataclass(frozen=True)
class TrainingSchedule:
    """How the transformer is trained. The defaults are the paper's."""

    epochs: int = 30
    batch_rows: int = 512
    learning_rate: float = 1e-4
    weight_decay: float = 1e-5
    warm_up_share: float = 0.1
    early_stopping_epochs: int = 10


@dataclass(frozen=True)
class Transformer(Model):
    """An FT-Transformer, for this many numeric inputs and one-hot groups of these widths."""

    kind = "transformer"
    suffix = ".safetensors"
    numbers: int
    categories: tuple[int, ...]
    centre: float
    scale: float
    """Of the target."""
    module: Any

    @classmethod
    def untrained(cls, numbers: int, categories: tuple[int, ...], centre: float, scale: float) -> Self:
        """One with random weights, for `numbers` and `categories`, and a target with this `centre` and `scale`."""
        import torch
        from rtdl_revisiting_models import FTTransformer

        module = FTTransformer(
            n_cont_features=numbers,
            cat_cardinalities=[width + 1 for width in categories],
            d_out=1,
            d_block=192,
            n_blocks=3,
            attention_n_heads=8,
            attention_dropout=0.1,
            ffn_d_hidden=512,
            ffn_d_hidden_multiplier=None,
            ffn_dropout=0.1,
            ffn_activation="ReLU",
            residual_dropout=0.0,
        )
        for block in module.backbone.blocks:
            block["ffn"].activation = torch.nn.GELU()
        return cls(numbers, categories, centre, scale, module)

    def forward(self, inputs: Array) -> Any:
        """The standardised predictions for the rows of `inputs`, as a tensor.

        Each one-hot group becomes one token, with a code of its own for a category that is not known.
        """
        import torch

        numbers, *groups = np.split(inputs, np.cumsum([self.numbers, *self.categories])[:-1], axis=1)
        codes = [np.where(group.any(axis=1), group.argmax(axis=1), group.shape[1]) for group in groups]
        return self.module(
            torch.tensor(numbers, dtype=torch.float32) if self.numbers else None,
            torch.tensor(np.transpose(codes)) if codes else None,
        ).squeeze(1)

    def predict(self, inputs: Array) -> Array:
        """A prediction for each row of `inputs`."""
        import torch

        self.module.eval()
        with torch.no_grad():
            parts = np.split(inputs, range(_PREDICTED_AT_ONCE, len(inputs), _PREDICTED_AT_ONCE))
            return self.centre + self.scale * torch.cat(list(map(self.forward, parts))).double().numpy()

    def save(self, path: Path) -> None:
        """Write its weights and shape to the safetensors file at `path`."""
        from safetensors.torch import save_file

        shape = {name: getattr(self, name) for name in _SHAPE}
        save_file(self.module.state_dict(), path, {"shape": json.dumps(shape)})

    @classmethod
    def load(cls, path: Path) -> Self:
        """The model in the safetensors file at `path`."""
        require("rtdl_revisiting_models", "neural")
        from safetensors import safe_open
        from safetensors.torch import load_file

        with safe_open(path, "pt") as file:
            shape = named_transformer_header(json.loads(file.metadata()["shape"]))
        model = cls.untrained(**{name: shape[name] for name in _SHAPE})
        model.module.load_state_dict(load_file(path))
        return model


def fit(train: Samples, validation: Samples | None, schedule: TrainingSchedule) -> Transformer:
    """A transformer fitted to `train` by this `schedule`, as it was in the epoch that did best on `validation`."""
    import torch

    validation, rows, numbers = validation or train, len(train.target), train.inputs.shape[1] - sum(train.categories)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(_SEED)
        model = Transformer.untrained(numbers, train.categories, train.target.mean(), train.target.std() or 1.0)
        target = torch.tensor((train.target - model.centre) / model.scale, dtype=torch.float32)
        optimiser = torch.optim.AdamW(
            model.module.make_parameter_groups(), schedule.learning_rate, weight_decay=schedule.weight_decay
        )
        warm_up_steps = schedule.warm_up_share * schedule.epochs * -(-rows // schedule.batch_rows)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / warm_up_steps, 1))
        losses, best_epoch, best_state = list[tuple[float, float]](), 0, None
        for epoch in range(schedule.epochs):
            model.module.train()
            squares = 0.0
            for batch in torch.randperm(rows).split(schedule.batch_rows):
                loss = torch.nn.functional.mse_loss(model.forward(train.inputs[batch.numpy()]), target[batch])
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                scheduler.step()
                squares += loss.item() * len(batch)
            error = float(np.sqrt(np.mean((model.predict(validation.inputs) - validation.target) ** 2)))
            losses.append((float(model.scale * (squares / rows) ** 0.5), error))
            if error <= losses[best_epoch][1]:
                best_epoch, best_state = epoch, copy.deepcopy(model.module.state_dict())
            if epoch - best_epoch >= schedule.early_stopping_epochs:
                break
    model.module.load_state_dict(best_state)
    details = {"losses": losses, "settings": {"epochs": best_epoch + 1}}
    return Transformer(numbers, train.categories, model.centre, model.scale, model.module, details=details)
