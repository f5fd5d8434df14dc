"""DeepFM in plain PyTorch, written for speed: one sparse table and a hand-written AdaGrad.

It takes the job of `run_deepctr.py`, with `kind` for the dense layers' type, and prints the same.
"""

import itertools
import json
import sys
import time

import numpy as np
import torch
from torch_data import load, logloss

BATCH, RATE = 4096, 0.02
job = json.loads(sys.argv[1])
torch.set_num_threads(job["threads"])
sizes, sets = load(job["train"], job["test"])
(labels, ids), (test_labels, test_ids) = (
    (torch.from_numpy(labels), torch.from_numpy(ids + np.cumsum([0, *sizes[:-1]])))
    for labels, ids in sets
)
rank = job["rank"]
tables = [torch.zeros(sum(sizes)), torch.randn(sum(sizes), rank) * 0.01]
squares = [torch.ones_like(table) for table in tables]
widths = [len(sizes) * rank, *job["settings"]["dnn_hidden_units"]]
hidden = [(torch.nn.Linear(*pair), torch.nn.ReLU(True)) for pair in itertools.pairwise(widths)]
dense = torch.nn.Sequential(*itertools.chain(*hidden), torch.nn.Linear(widths[-1], 1))
dense[-1].bias.data[:] = labels.mean().logit()
optimizer = torch.optim.Adam(dense.parameters(), 1e-3, fused=True)


def forward(linear: torch.Tensor, vectors: torch.Tensor) -> torch.Tensor:
    flat = vectors.view(-1, widths[0])
    pairs = flat.view(len(flat), -1, rank).sum(1).square().sum(1) - flat.square().sum(1)
    with torch.autocast("cpu", torch.bfloat16, job["kind"] == "bf16"):
        deep = dense(flat)
    return linear.view(len(flat), -1).sum(1) + pairs / 2 + deep[:, 0]


def step(rows: torch.Tensor) -> None:
    keys = ids[rows].view(-1)
    pulled = [table.index_select(0, keys).requires_grad_() for table in tables]
    loss = torch.nn.functional.binary_cross_entropy_with_logits
    loss(forward(*pulled), labels[rows], reduction="sum").backward()
    optimizer.step()
    optimizer.zero_grad()
    distinct, index = keys.unique(return_inverse=True)
    for table, state, part in zip(tables, squares, pulled, strict=True):
        gradient = table.new_zeros(len(distinct), *table.shape[1:]).index_add_(0, index, part.grad)
        state[distinct] = summed = state.index_select(0, distinct).addcmul_(gradient, gradient)
        table.index_add_(0, distinct, summed.rsqrt_().mul_(gradient).mul_(-RATE))


warm_up, *batches = torch.randperm(len(labels)).split(BATCH)
step(warm_up)
started = time.perf_counter()
for batch in batches:
    step(batch)
speed = (len(labels) - BATCH) / (time.perf_counter() - started)
with torch.inference_mode():
    scores = [forward(*(table[part] for table in tables)) for part in test_ids.split(BATCH)]
print(speed, logloss(test_labels.numpy(), torch.cat(scores).sigmoid().numpy()))
