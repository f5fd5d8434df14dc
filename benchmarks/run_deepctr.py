"""Runs DeepCTR-Torch in its own environment. The one argument is a job as JSON.

Prints the rows per second of one epoch, less a warm-up batch, and then the test logloss.
"""

import json
import sys
import time
from types import SimpleNamespace

import torch
from torch_data import load, logloss

# Its import would otherwise ask the network for the newest version.
sys.modules["deepctr_torch.utils"] = SimpleNamespace(check_version=lambda _: None)
from deepctr_torch import models  # noqa: E402
from deepctr_torch.inputs import SparseFeat  # noqa: E402

BATCH = 4096
job = json.loads(sys.argv[1])
torch.set_num_threads(job["threads"])
sizes, ((labels, ids), (test_labels, test_ids)) = load(job["train"], job["test"])
features = [SparseFeat(f"f{field}", size, job["rank"]) for field, size in enumerate(sizes)]

inputs = [features] if job["kind"] == "PNN" else [features, features]
model = getattr(models, job["kind"])(*inputs, l2_reg_embedding=0, **job["settings"])
model.regularization_weight = []  # We run with no penalty, so it should not compute one.
model.compile("adagrad", "binary_crossentropy")
model.fit(list(ids[:BATCH].T), labels[:BATCH], BATCH, verbose=0)
started = time.perf_counter()
model.fit(list(ids[BATCH:].T), labels[BATCH:], BATCH, verbose=0)
speed = (len(labels) - BATCH) / (time.perf_counter() - started)
print(speed, logloss(test_labels, model.predict(list(test_ids.T), BATCH)[:, 0]))
