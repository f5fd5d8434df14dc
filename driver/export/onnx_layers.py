"""The layers of `core/layers` as ONNX operators, for scoring.

Rows arrive end to end, and are padded to [row, entry]. Padding has the value 0.
"""

import copy
import itertools
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from shardfm.core.imputation import Imputer
from shardfm.core.layers.dense import VARIANCE_FLOOR
from shardfm.core.pairing import PAIR_SALT
from shardfm.core.specs import EMBEDDING, LINEAR
from shardfm.driver.export.onnx_graph import Graph, Operand
from shardfm.driver.export.weights import Weights

_TOP_BIT = np.uint64(1 << 63)


def _signed(keys: np.ndarray) -> np.ndarray:
    """As int64 in the same order, since runtimes compare few unsigned types."""
    return (keys ^ _TOP_BIT).view(np.int64)


class Layers:
    def __init__(self, graph: Graph, weights: Weights) -> None:
        self.graph, self.spec = graph, weights.manifest.model
        self._weights = weights
        self._tables = {table.name: table for table in weights.manifest.tables}
        g = graph
        offsets = g.cast(g.input("offsets", np.uint32, "rows_and_one"), np.int64)
        keys = g.input("keys", np.uint64, "entries")
        values = g.input("values", np.float32, "entries")
        fields = g.cast(g.input("fields", np.uint16, "entries"), np.int64)

        starts = g("Unsqueeze", g("Slice", offsets, [0], [-1]), [1])
        stops = g("Unsqueeze", g("Slice", offsets, [1], [2**62]), [1])
        self._lengths, self._rows = g("Sub", stops, starts), g("Shape", starts, end=1)
        at_least_a_pair = g("Concat", self._lengths, np.array([[2]]), axis=0)
        self._positions = g("Range", 0, g("ReduceMax", at_least_a_pair, keepdims=0), 1)
        present = g("Less", self._positions, self._lengths)
        entries = g("Where", present, g("Add", starts, self._positions), -1)

        def padded(per_entry: str, dtype: type) -> str:
            return g("Gather", g("Concat", per_entry, np.zeros(1, dtype), axis=0), entries)

        self._keys, self._values = padded(keys, np.uint64), padded(values, np.float32)
        self._entry_fields = padded(fields, np.int64)
        self._fields = g("Min", self._entry_fields, self.spec.fields)
        self._constants = {
            name: self._add_table(name) for name in (LINEAR, EMBEDDING) if name in self._tables
        }
        self._indices = {
            name: self._find(sorted_keys, count, self._keys)
            for name, (sorted_keys, count, _) in self._constants.items()
        }
        profile = weights.manifest.profile
        self._imputer = Imputer(profile, weights) if profile else None
        self._is_unseen = self._mask_unseen(self._imputer) if self._imputer else None

    def _find(self, known: str, count: int, keys: str) -> str:
        """Each key's place by bisection, or 0. The first of the `count` known keys is a filler."""
        g = self.graph
        wanted = g.cast(g("BitwiseXor", keys, _TOP_BIT), np.int64)
        place: Operand = 0
        while count > 1:
            ahead = g("Add", place, count // 2)
            place = g("Where", g("Less", wanted, g("Gather", known, ahead)), place, ahead)
            count -= count // 2
        return g("Where", g("Equal", g("Gather", known, place), wanted), place, 0)

    def _add_table(self, name: str) -> tuple[str, int, str]:
        """Constants for a keyed table after a filler row of zeros: keys, row count, weights."""
        g, table = self.graph, self._tables[name]
        count, dtype = 1 + self._weights.rows(table), self._weights.dtype(table)
        filler = np.zeros(1, np.uint64), np.zeros((1, table.width), dtype)
        known = (_signed(k) for k, _ in itertools.chain([filler], self._weights.chunks(table)))
        rows = (r for _, r in itertools.chain([filler], self._weights.chunks(table)))
        keys = g.large(f"{name}.keys", np.int64, (count,), known)
        return keys, count, g.large(f"{name}.weights", dtype, (count, table.width), rows)

    def _mask_unseen(self, imputer: Imputer) -> str:
        """bool [row, entry], by the rule of `core/imputation.py`."""
        g, keys = self.graph, _signed(np.r_[np.uint64(0), imputer.reference_keys])
        index_sum = self._find(g.named(keys), len(keys), self._keys)
        for indices in self._indices.values():
            index_sum = g("Add", index_sum, indices)
        return g("Equal", index_sum, 0)

    def _gather_weights(self, name: str, indices: str) -> str:
        return self.graph.cast(self.graph("Gather", self._constants[name][2], indices), np.float32)

    def _look_up(self, name: str) -> str:
        """[row, entry, width]: each key's weights, or its field's typical ones, times its value."""
        g, weights = self.graph, self._gather_weights(name, self._indices[name])
        if self._imputer and self._is_unseen:
            typical = g("Gather", self._imputer.typical_weights[name], self._entry_fields)
            weights = g("Where", g("Unsqueeze", self._is_unseen, [2]), typical, weights)
        return g("Mul", weights, g("Unsqueeze", self._values, [2]))

    def _list_key_variants(self) -> list[str]:
        """The keys with each substitute for unseen ones, as in `Imputer.substitute`."""
        if not (self._imputer and self._is_unseen and self._imputer.substitutes.any()):
            return [self._keys]
        g, variants = self.graph, []
        for substitutes in self._imputer.substitutes.view(np.int64):
            replacements = g("Gather", substitutes, self._entry_fields)
            is_replaced = g("And", self._is_unseen, g("Not", g("Equal", replacements, 0)))
            keys = g("Where", is_replaced, replacements, g.cast(self._keys, np.int64))
            variants.append(g.cast(keys, np.uint64))
        return variants

    def dense(self, name: str) -> np.ndarray:
        return self._weights.dense(self._tables[name])

    def _summed_into(self, slots: int, slot_of: str, by_entry: str, width: int) -> str:
        """[row, slot, width]. What is sent to slot `slots` is dropped."""
        g = self.graph
        zeros = g("ConstantOfShape", g("Concat", self._rows, [slots + 1, width], axis=0))
        places = g("Expand", g("Unsqueeze", slot_of, [2]), g("Shape", by_entry))
        sums = g("ScatterElements", zeros, places, by_entry, axis=1, reduction="add")
        return g("Slice", sums, [0], [slots], [1])

    @cached_property
    def vectors(self) -> str:
        return self._look_up(EMBEDDING)

    def on_columns(self, start: int, width: int) -> Layers:
        """These layers with some columns as the whole embedding table."""
        columns = self.graph("Slice", self.vectors, [start], [start + width], [2])
        view = copy.copy(self)
        view.spec, view.vectors = replace(self.spec, rank=width), columns
        return view

    @cached_property
    def _pairs(self) -> tuple[str, str]:
        """The later and the earlier position of each pair."""
        g = self.graph
        below = g("Less", self._positions, g("Unsqueeze", self._positions, [1]))
        both = g("NonZero", below)
        return g("Gather", both, 0), g("Gather", both, 1)

    def _of_pairs(self, by_entry: str) -> list[str]:
        return [self.graph("Gather", by_entry, side, axis=1) for side in self._pairs]

    def linear(self) -> str:
        g = self.graph
        if self.spec.name != "poly2":
            return g.total(self._look_up(LINEAR), 1, 2)
        values = g("Concat", self._values, g("Mul", *self._of_pairs(self._values)), axis=1)
        sorted_keys, count, _ = self._constants[LINEAR]
        variant_weights = []
        for keys in self._list_key_variants():
            sides = self._of_pairs(keys)
            lower = self._mix(g("Add", g("Min", *sides), PAIR_SALT))
            keys = g("Concat", keys, self._mix(g("BitwiseXor", lower, g("Max", *sides))), axis=1)
            variant_weights.append(
                self._gather_weights(LINEAR, self._find(sorted_keys, count, keys))
            )
        return g.total(g("Mul", g("Mean", *variant_weights), g("Unsqueeze", values, [2])), 1, 2)

    def _mix(self, words: str) -> str:
        g = self.graph
        for bits, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
            shifted = g("BitShift", words, np.uint64(bits), direction="RIGHT")
            words = g("Mul", g("BitwiseXor", words, shifted), np.uint64(factor))
        return words

    def pooled_products(self, order: int = 2) -> str:
        g, rank = self.graph, self.spec.rank
        products = terms = g("Slice", self.vectors, [(order - 2) * rank], [(order - 1) * rank], [2])
        for _ in range(order - 1):
            products = g("Mul", terms, g("CumSum", products, 1, exclusive=1))
        return g.total(products, 1)

    @cached_property
    def field_vectors(self) -> str:
        """[row, field, rank]"""
        return self._summed_into(self.spec.fields, self._fields, self.vectors, self.spec.rank)

    def flat_vectors(self) -> str:
        return self.graph("Reshape", self.field_vectors, [0, self.spec.fields * self.spec.rank])

    def field_pairs(self) -> str:
        """Pairs of entries in different fields, then those within one field."""
        g, fields, rank = self.graph, self.spec.fields, self.spec.rank
        sums = self._summed_into(fields, self._fields, self.vectors, fields * rank)
        sums = g("Reshape", sums, [0, fields, fields, rank])
        products = g.total(g("Mul", sums, g("Transpose", sums, perm=[0, 2, 1, 3])), 3)
        across = g.total(g("Trilu", products, 1), 1, 2)

        starts = g("Unsqueeze", g("Mul", g("Min", self._fields, fields - 1), rank), [2])
        own = g("GatherElements", self.vectors, g("Add", starts, np.arange(rank)), axis=2)
        plain, squares = (
            self._summed_into(fields, self._fields, x, rank) for x in (own, g("Mul", own, own))
        )
        within = g.total(g("Sub", g("Mul", plain, plain), squares), 1, 2)
        return g("Add", across, g("Mul", within, 0.5))

    def pair_products(self) -> str:
        """[row, pair, rank], with zeros for pairs that hold padding."""
        return self.graph("Mul", *self._of_pairs(self.vectors))

    def pair_shares(self, logits: str) -> str:
        """A softmax over each row's own pairs."""
        g = self.graph
        return g("Softmax", g("Where", g("Less", self._pairs[0], self._lengths), logits, -3e38))

    def attended_pairs(self) -> str:
        g, products = self.graph, self.pair_products()
        logits = self.project("attention_output", g("Relu", self.affine("attention", products)))
        counts = g("Div", g("Mul", self._lengths, g("Sub", self._lengths, 1)), 2)
        attention = g("Mul", self.pair_shares(logits), g.cast(counts, np.float32))
        return g.total(g("Mul", products, g("Unsqueeze", attention, [2])), 1)

    def inner_products(self) -> str:
        g, fields, vectors = self.graph, self.spec.fields, self.field_vectors
        squares = g("MatMul", vectors, g("Transpose", vectors, perm=[0, 2, 1]))
        first, second = np.triu_indices(fields, 1)
        return g("Gather", g("Reshape", squares, [0, fields**2]), first * fields + second, axis=1)

    def compressed_interactions(self) -> str:
        g, first, pooled = self.graph, self.field_vectors, []
        maps, inputs = first, self.spec.fields
        for number, count in enumerate(self.spec.cin):
            mixed = g("MatMul", self.dense(f"cin{number}"), first)
            mixed = g("Reshape", mixed, [0, count, inputs, self.spec.rank])
            maps, inputs = g.total(g("Mul", mixed, g("Unsqueeze", maps, [1])), 2), count
            pooled.append(g.total(maps, 2))
        return g("Concat", *pooled, axis=1)

    def with_numbers(self, *sources: str) -> str:
        g, wanted = self.graph, np.array(self.spec.numeric, np.uint64)
        if len(wanted):
            known = np.r_[np.uint64(0), np.sort(wanted)]
            places = self._find(g.named(_signed(known)), len(known), self._keys)
            sums = self._summed_into(len(known), places, g("Unsqueeze", self._values, [2]), 1)
            columns = 1 + known[1:].searchsorted(wanted)
            sources += (g("Gather", g("Squeeze", sums, [2]), columns, axis=1),)
        return g("Concat", *sources, axis=1)

    def affine(self, name: str, source: str) -> str:
        g = self.graph
        return g("Add", g("MatMul", source, self.dense(name)), self.dense(f"{name}_bias")[0])

    def project(self, name: str, source: str) -> str:
        return self.graph.total(self.graph("MatMul", source, self.dense(name)), -1)

    def batch_norm(self, name: str, source: str) -> str:
        if not self.spec.batch_norm:
            return source
        g = self.graph
        running = self.dense(f"{name}_statistics")
        mean, variance = running[:2] / np.where(running[2] > 0, running[2], np.float32(1))
        normal = g("Mul", g("Sub", source, mean), 1 / np.sqrt(variance + VARIANCE_FLOOR))
        return g("Add", g("Mul", normal, self.dense(f"{name}_scale")), self.dense(f"{name}_shift"))

    def _hidden_layer(self, number: int, source: str) -> str:
        name = f"hidden{number}"
        return self.graph("Relu", self.batch_norm(name, self.affine(name, source)))

    def perceptron(self, source: str) -> str:
        for number in range(len(self.spec.hidden)):
            source = self._hidden_layer(number, source)
        return source

    def residual_units(self, source: str) -> str:
        for number in range(len(self.spec.hidden)):
            change = self.affine(f"residual{number}", self._hidden_layer(number, source))
            source = self.graph("Relu", self.graph("Add", source, change))
        return source

    def cross_network(self, first: str) -> str:
        g, source = self.graph, first
        for number in range(self.spec.cross_layers):
            source = g("Add", g("Mul", first, self.affine(f"cross{number}", source)), source)
        return source
