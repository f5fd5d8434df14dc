"""A log of 40 users and 20 items, whose clicks depend on the sum of their effects."""

import numpy as np
import pyarrow as pa


def generate_small_log(row_count, seed=0):
    user_effects, item_effects = np.split(np.random.default_rng(7).normal(0, 1.2, 60), [40])
    random = np.random.default_rng([1, seed])
    users, items = random.integers(0, 40, row_count), random.integers(0, 20, row_count)
    labels = user_effects[users] + item_effects[items] + random.logistic(size=row_count) > 0
    return pa.table(
        {"label": labels.astype(int), "user": np.char.add("u", users.astype(str)), "item": items}
    )


def set_column(table, name, values):
    values = [values] * len(table) if isinstance(values, str) else values
    others = table.drop_columns(name) if name in table.column_names else table
    return others.append_column(name, pa.array(values))
