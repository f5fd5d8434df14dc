"""Runs Spark MLlib's FM on a libsvm file. Prints the rows per second of a warm pass.

Each of its iterations is one pass over the cached rows and one Spark job.
"""

import sys

from pyspark.ml.classification import FMClassifier
from pyspark.sql import SparkSession

path, threads = sys.argv[1], int(sys.argv[2])
builder = SparkSession.builder.master(f"local[{threads}]").config("spark.driver.memory", "12g")
spark = builder.config("spark.ui.enabled", "false").config("spark.driver.maxResultSize", 0)
spark = spark.getOrCreate()
rows = spark.read.format("libsvm").load(path).coalesce(threads).cache()
count = rows.count()
FMClassifier(factorSize=16, maxIter=3, stepSize=0.01, tol=0).fit(rows)
jobs = spark.sparkContext._jsc.sc().statusStore().jobsList(None)
jobs = [jobs.apply(number) for number in range(jobs.size())]
starts = sorted(j.submissionTime().get().getTime() for j in jobs if "GradientDescent" in j.name())
print(count / (starts[-1] - starts[-2]) * 1000)
