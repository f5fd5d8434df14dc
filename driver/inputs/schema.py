"""A table's schema: the roles that the options give, and the rest inferred from a sample."""

from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from shardfm.core.errors import OptionError, ShardfmError
from shardfm.core.features.faults import MAX_FIELDS
from shardfm.core.features.spec import (
    LIST_ROLES,
    NUMERIC_ROLES,
    RULES_VERSION,
    Schema,
    plain_name,
)
from shardfm.driver.inputs.columns import add_columns, describe_schema, format_name
from shardfm.driver.options.table import TABLE, Options
from shardfm.worker.input.tables import Table, all_names

LABEL_NAMES = ("label", "click", "clicked", "is_click", "target", "y")
CRITEO_NAMES = ("label", *(f"i{n}" for n in range(1, 14)), *(f"c{n}" for n in range(1, 27)))

_ROLE_OPTIONS = {
    "ignored_columns": "ignored",
    "numeric_columns": "numeric",
    "categorical_columns": "category",
    "multi_columns": "multi",
    "weighted_columns": "weighted",
}
_SPECIAL_OPTIONS = ("label_column", "weight_column", "group_column", "id_column")
_INDEX_NAMES = ("", "unnamed: 0", "__index_level_0__")  # What pandas calls its row numbers.
_DEFAULT_NEGATIVES = 2


def _optional(name: str | None) -> str | None:
    return plain_name(name) if name else None


def with_options(schema: Schema, options: Options) -> Schema:
    """The columns that are not features may be named anew for each input."""
    label, weight, group, id_ = (_optional(getattr(options, name)) for name in _SPECIAL_OPTIONS)
    negatives = schema.negatives if options.negatives is None else options.negatives
    if options.negatives and not schema.negative_column:
        raise OptionError("ml.data.negative.num needs ml.data.negative.col")
    label = label or schema.label
    for option in ("weight_column", "group_column", "negative_column"):
        if label and _optional(getattr(options, option)) == label:
            raise OptionError(f"{TABLE[option].key}: {label} is the label")
    return replace(
        schema,
        label=label,
        weight=weight or schema.weight,
        group=group or schema.group,
        id=id_ or schema.id,
        negatives=negatives if schema.negative_column else 0,
    )


def without_absent(schema: Schema, table: Table, note: Callable[[str], None]) -> Schema:
    """Rows that are only scored can do without the weights and groups that training had."""
    for role in ("weight", "group"):
        if (name := getattr(schema, role)) and name not in all_names(table):
            note(f"{table.file.name} has no column {name!r}, so its rows have no {role}")
            schema = replace(schema, **{role: None})
    return schema


def _listed(table: Table) -> str:
    names = all_names(table)
    return ", ".join(map(format_name, names[:12])) + ", ..." * (len(names) > 12)


def _no_column(name: str, option: str, table: Table) -> OptionError:
    found = f"{table.file.name} has no column {name!r}, only {_listed(table)}"
    return OptionError(f"{TABLE[option].key}: {found}")


def _is_pattern(name: str) -> bool:
    return not set(name).isdisjoint("*?[")


def _matching(pattern: str, names: Collection[str]) -> list[str]:
    wanted = plain_name(pattern)
    return [wanted] if wanted in names else [name for name in names if fnmatchcase(name, wanted)]


def _label(options: Options, names: Sequence[str], table: Table, headerless: bool) -> str | None:
    if options.label_column:
        return None  # `with_options` sets it.
    found = [name for name in LABEL_NAMES if name in names]
    if len(found) > 1 and found[0] != "label":
        raise OptionError(
            f"both {found[0]} and {found[1]} could be the label: set ml.data.label.col"
        )
    if found or options.negative_column:
        return next(iter(found), None)
    if headerless:
        return names[0]
    raise OptionError(f"set ml.data.label.col: {table.file.name} has {_listed(table)}")


def _given_roles(options: Options, names: Collection[str], schema: Schema) -> dict[str, str]:
    roles: dict[str, str] = {}
    for option, role in _ROLE_OPTIONS.items():
        for pattern in getattr(options, option):
            for name in _matching(pattern, names):
                by_name = name == plain_name(pattern)
                if name == schema.label and by_name and role != "ignored":
                    raise OptionError(
                        f"{TABLE[option].key}: the label, {name}, cannot be a feature"
                    )
                if name in (schema.label, schema.weight, schema.id, schema.group) and not by_name:
                    continue
                if roles.setdefault(name, role) not in (role, "ignored"):
                    raise OptionError(f"column {name!r} is given two roles")
    if (
        schema.negative_column
        and roles.setdefault(schema.negative_column, "category") != "category"
    ):
        raise OptionError("ml.data.negative.col must be a column of categories")
    return roles


def check_unchanged(schema: Schema, options: Options) -> None:
    """Options may repeat how a model's features were made, but never alter it."""
    roles = {c.name: "numeric" if c.role in NUMERIC_ROLES else c.role for c in schema.columns}
    roles = {c.input_name: "a date or time" if c.source else roles[c.name] for c in schema.columns}
    patterns = (plain_name(item) for option in _ROLE_OPTIONS for item in getattr(options, option))
    names = dict.fromkeys([*roles, *(pattern for pattern in patterns if not _is_pattern(pattern))])
    for name, role in _given_roles(options, names, schema).items():
        saved = roles.get(name, "ignored")
        if role != saved and (role, saved) != ("multi", "weighted"):  # Its type gave the weights.
            option = next(option for option, its in _ROLE_OPTIONS.items() if its == role)
            raise OptionError(f"{TABLE[option].key}: in the model, column {name!r} is {saved}")
    if schema.label in roles:
        raise OptionError(f"ml.data.label.col: in the model, {schema.label!r} is a feature")
    numeric_columns = (c for c in schema.columns if c.role in NUMERIC_ROLES and not c.source)
    as_values = {column.role == "value" for column in numeric_columns}
    same = {
        "crosses": _crosses(options, schema) == schema.crosses,
        "multi_separator": options.multi_separator == schema.multi_separator,
        "numeric_encoding": as_values <= {options.numeric_encoding == "values"},
        "buckets": options.buckets == schema.buckets,
        "negative_column": _optional(options.negative_column) == schema.negative_column,
    }
    for option, fits in same.items():
        if option in options.given and not fits:
            raise OptionError(f"{TABLE[option].key} differs from the model's: train a new one")


def _crosses(options: Options, schema: Schema) -> tuple[tuple[str, ...], ...]:
    """The name of a column of dates or times stands for its first calendar feature."""
    features = {column.source: column.name for column in reversed(schema.columns) if column.source}
    crosses = (map(plain_name, cross.split("*")) for cross in options.crosses)
    return tuple(dict.fromkeys(tuple(features.get(n, n) for n in names) for names in crosses))


def _check_crosses(schema: Schema) -> None:
    usable = {c.name for c in schema.columns if c.role not in (*LIST_ROLES, "value")}
    for cross in schema.crosses:
        if len(set(cross)) < max(len(cross), 2) or not usable.issuperset(cross):
            raise OptionError(
                f"ml.data.crosses: {'*'.join(cross)} must join two or more different columns "
                "of categories or bucketed numbers, as in site*hour"
            )


def outline(
    options: Options, kind: str, table: Table, headerless: bool
) -> tuple[Schema, dict[str, str]]:
    """What names alone settle: a schema without columns, and each feature's role or ""."""
    names = dict.fromkeys(all_names(table))
    for option in (*_SPECIAL_OPTIONS, "negative_column"):
        given = _optional(getattr(options, option))
        if given and option != "id_column" and given not in names:
            raise _no_column(given, option, table)
    for option in _ROLE_OPTIONS:
        for pattern in getattr(options, option):
            if not _matching(pattern, names):
                raise _no_column(pattern, option, table)
    schema = Schema(
        (),
        label=_label(options, list(names), table, headerless),
        multi_separator=options.multi_separator,
        buckets=options.buckets,
        negative_column=_optional(options.negative_column),
        negatives=_DEFAULT_NEGATIVES,
        headerless_width=len(table.names) if headerless else 0,
        rules_version=RULES_VERSION,
    )
    schema = with_options(schema, options)
    # A group is often a user, who is a feature too; it is one only when given a role.
    others = (*_INDEX_NAMES, schema.weight, schema.id, schema.group)
    roles = {name: "ignored" for name in others if name is not None}
    roles |= _given_roles(options, names, schema) | {str(schema.label): "ignored"}
    if kind == "criteo":
        roles = {name: "count" if name[0] == "i" else "category" for name in CRITEO_NAMES} | roles
    features = {name: roles.get(name, "") for name in names if roles.get(name) != "ignored"}
    if not features:
        raise ShardfmError(
            f"{table.file.name} has no column of features; is ml.data.separator right?"
        )
    ignored = [*map(plain_name, options.ignored_columns), *(n for n in names if n not in features)]
    return replace(schema, ignored=tuple(dict.fromkeys(ignored))), features


def complete(
    options: Options,
    schema: Schema,
    roles: dict[str, str],
    tables: Sequence[Table],
    note: Callable[[str], None],
) -> Schema:
    """Settle each feature from a sample of the rows, and say what came of it."""
    schema = add_columns(options, schema, roles, tables, note)
    schema = replace(schema, crosses=_crosses(options, schema))
    _check_crosses(schema)
    check_field_count(schema)
    note(describe_schema(schema))
    return schema


def check_field_count(schema: Schema) -> None:
    if len(schema.columns) + len(schema.crosses) > MAX_FIELDS:
        raise OptionError(f"columns and crosses together are past the limit of {MAX_FIELDS:,}")


def get_new_column_roles(
    options: Options, schema: Schema, names: Collection[str]
) -> dict[str, str]:
    """The `names` that a model's training neither used nor ignored, each with its role or ""."""
    known = {*schema.input_names, *_INDEX_NAMES, *schema.ignored}
    known.update(filter(None, (schema.label, schema.weight, schema.group, schema.id)))
    new_names = dict.fromkeys(name for name in names if name not in known)
    for pattern in schema.ignored:
        for name in _matching(pattern, new_names) if _is_pattern(pattern) else ():
            del new_names[name]
    roles = _given_roles(options, new_names, schema)
    return {name: roles.get(name, "") for name in new_names if roles.get(name) != "ignored"}
