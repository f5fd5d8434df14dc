"""Which launcher the options ask for."""

import os
from contextlib import AbstractContextManager

from shardfm.core.errors import OptionError
from shardfm.driver.launchers.base import Launcher
from shardfm.driver.launchers.spark_settings import refuse_connect
from shardfm.driver.options.table import Options


def launch(options: Options) -> AbstractContextManager[Launcher]:
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ  # by spark-submit
    master = options.spark.get("spark.master")
    local = options.deploy_mode == "local"
    if local and master:
        raise OptionError(f"angel.deploy.mode=LOCAL contradicts spark.master={master}")
    wants_spark = bool(options.deploy_mode or master or submitted or options.frames)
    if not local:
        refuse_connect(options.spark, wants_spark=wants_spark)
    if local or not wants_spark:
        from shardfm.driver.launchers.local import local_launcher

        return local_launcher(options)
    from shardfm.driver.launchers.spark import spark_launcher

    return spark_launcher(options)
