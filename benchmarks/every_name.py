"""``tailwise run`` with every method, backbone and loss: ``python -m benchmarks.every_name LOG LAKE``.

Three epochs each show that they run, not how good they are. Backbones and losses are dealt to the methods in turn.
"""

import json
import subprocess
import sys
from itertools import cycle

from benchmarks.scale import TAILWISE
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.registry import BACKBONES, LOSSES, METHODS

_EXTRAS = {
    "none": ["model.loss=sampled_softmax", "model.sampler=popularity"],
    "dcr": ["model.loss=sampled_softmax", "model.sampler=mixed", "model.user_width=8", "train.workers=2"],
    "macr": ["model.matching=mlp"],
    "recent_popular": ["train.workers=2"],
    "pda": ["train.workers=2"],
}


def main(log: str, lake: str) -> None:
    backbones, losses = cycle(BACKBONES), cycle(LOSSES)
    for name, method in METHODS.items():
        if ModelSettings(method=name).needs_traffic or method.needs_skipped:
            continue  # which a plain log cannot give
        backbone, loss = next(backbones), next(losses)
        settings = [f"model.method={name}", f"model.backbone={backbone}"]
        settings += [*([] if method.only_loss else [f"model.loss={loss}"]), *_EXTRAS.get(name, [])]
        batch = 32 if BACKBONES[backbone].encoder else 2048
        shared = [
            "split.kind=leave_one_out",
            "train.epochs=3",
            "train.learning_rate=0.005",
            f"train.batch_size={batch}",
        ]
        command = [TAILWISE, "run", log, "--lake", lake, "--json", *(f"--set={each}" for each in settings + shared)]
        results = json.loads(subprocess.check_output(command))
        print(*settings, f"validation {results['train']['validation']:.4f}", results["recommend"]["rows"], flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
