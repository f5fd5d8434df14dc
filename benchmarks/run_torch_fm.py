"""Times a plain eager PyTorch FM in its own environment. The one argument is a job as JSON.

It is given ready ids, and prints its median microseconds a call for each size of request.
"""

import json
import sys

import numpy as np
import torch
from latency import median_microseconds


class FM(torch.nn.Module):
    def __init__(self, keys: int, rank: int) -> None:
        super().__init__()
        self.linear, self.vectors = torch.nn.Embedding(keys, 1), torch.nn.Embedding(keys, rank)
        self.bias = torch.nn.Parameter(torch.zeros(1))
        for table in (self.linear, self.vectors):
            torch.nn.init.normal_(table.weight, std=0.01)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        vectors = self.vectors(ids)
        pairs = 0.5 * (vectors.sum(1).square() - vectors.square().sum(1)).sum(1)
        return torch.sigmoid(self.bias + self.linear(ids).sum((1, 2)) + pairs)


job = json.loads(sys.argv[1])
model, ids = FM(job["keys"], job["rank"]).eval(), torch.from_numpy(np.load(job["ids"]))
figures: dict[int, float] = {}
for threads in {1, torch.get_num_threads()}:  # Whichever suits it better.
    torch.set_num_threads(threads)
    with torch.inference_mode():
        for size, calls in job["requests"]:
            requests = [ids[call * size : (call + 1) * size].clone() for call in range(calls)]
            figures[size] = min(median_microseconds(model, requests), figures.get(size, np.inf))
print(json.dumps(list(figures.values())))
