"""A callback that reports what a LightningModule logs."""

import re
import sys
from typing import TYPE_CHECKING, Any

from sweeper.programs.current import current

# The two packages have separate classes, and a trainer takes only its own.
if TYPE_CHECKING or "pytorch_lightning" not in sys.modules or "lightning" in sys.modules:
    from lightning.pytorch import Callback
else:
    from pytorch_lightning import Callback


class SweeperCallback(Callback):
    """Logs each validation and test. `val_loss` becomes `val/loss`, and `test_loss` `test/loss`."""

    def __init__(self) -> None:
        self._validations = 0

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if not trainer.sanity_checking:
            self._validations += 1
            self._log(trainer)

    def on_test_end(self, trainer: Any, module: Any) -> None:
        self._log(trainer)

    def on_fit_end(self, trainer: Any, module: Any) -> None:
        """For what is logged only after the last validation, or without any."""
        self._log(trainer)

    def state_dict(self) -> dict[str, Any]:
        """So that a resumed trial's curves go on from the right step."""
        return {"validations": self._validations}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # Testing the best checkpoint loads an earlier count.
        self._validations = max(self._validations, state_dict["validations"])

    def _log(self, trainer: Any) -> None:
        logged = trainer.callback_metrics
        metrics = {_renamed(name): value for name, value in logged.items() if value.numel() == 1}
        if trainer.is_global_zero:
            current().log(metrics, step=self._validations)


def _renamed(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", re.sub(r"^(train|val|test)_", r"\1/", name))
