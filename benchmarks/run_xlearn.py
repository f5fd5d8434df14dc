"""Runs xLearn in its own environment. The one argument is a job as JSON."""

import json
import sys

import xlearn

job = json.loads(sys.argv[1])
model = getattr(xlearn, f"create_{job.get('kind', 'fm')}")()
model.disableNorm()  # Its default normalisation reduces its FM to a linear model.
if "train" in job:
    model.setTrain(job["train"])
    model.disableEarlyStop()
    model.fit({"task": "binary", **job["settings"]}, job["model"])
else:
    model.setTest(job["test"])
    model.predict(job["model"], job["out"])
