"""What each column is for: labels, id, feature or nothing. Options come first, then what training knew."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

import torch

from pcanet_torch._core.progress import first_few
from pcanet_torch._io import tables

from ..hierarchy.hierarchy import Hierarchy
from . import delimited, features
from .arff.targets import own_target
from .columns import Sheet, Target
from .features import Feature, is_id_name
from .labels import are_flags
from .options import Columns

_LABEL_NAMES = ("labels", "label", "tags", "classes", "class", "target")


@dataclass
class Plan:
    """What the training data's columns are for."""

    features: list[Feature] = field(default_factory=list)
    target: Target | None = None
    id: str | None = None
    separator: str | None = None
    float64: bool = False
    unused: dict[str, str] = field(default_factory=dict)

    def roles(self) -> dict[str, Any]:
        form, labels, _ = self.target or (None, (), None)
        dates = {feature.name: feature.time for feature in self.features if feature.time is not None}
        return dict(form=form, labels=list(labels), id=self.id, separator=self.separator, dates=dates)


def plan_of(like: Any) -> Plan:
    """Return the plan that training data, or a forest fitted on it, remembers."""
    if getattr(like, "feature_names", None) is None:
        raise ValueError(
            f"this {type(like).__name__} has no column names to match a file with: "
            "fit it with feature_names=data.feature_names and categories=data.categories"
        )
    roles = getattr(like, "roles_", None) or {}
    categories = like.categories or [None] * len(like.feature_names)
    own = [
        Feature(name, None if values is None else tuple(map(str, values)), roles.get("dates", {}).get(name))
        for name, values in zip(like.feature_names, categories, strict=True)
    ]
    dtype = like.X.dtype if hasattr(like, "X") else like.feature_dtype
    target = Target(roles["form"], roles["labels"]) if roles.get("form") else None
    return Plan(own, target, roles.get("id"), roles.get("separator"), dtype == torch.float64)


def wanted(options: Columns, plan: Plan) -> delimited.Wanted:
    """Return what a reader should know of the columns beforehand."""
    labels = [*options.labels, *options.levels, *(plan.target.columns if plan.target else _LABEL_NAMES)]
    nominal = [feature.name for feature in plan.features if feature.categories is not None]
    texts = [*labels, *nominal, *options.categorical, *filter(None, (options.id, options.group, plan.id))]
    keys, numeric = set(map(tables.header_key, texts)), {feature.name for feature in plan.features}
    patterns = [name for name in texts if "*" in name]

    def as_text(name: str) -> bool:
        named = tables.header_key(name) in keys or any(fnmatchcase(name, own) for own in patterns)
        return named or (is_id_name(name) and name not in numeric)

    return delimited.Wanted([*texts, *numeric], as_text, plan.float64)


def named_columns(sheet: Sheet, names: Sequence[str], option: str) -> list[str]:
    """Return the header's own spelling of the names and patterns of an option."""
    found = []
    for name in names:
        column = sheet.find(name)
        if not (fitting := [column.name] if column else [n for n in sheet.header if fnmatchcase(n, name)]):
            raise tables.no_column(sheet.path, sheet.header, name, option)
        found += fitting
    return list(dict.fromkeys(found))


def find_target(sheet: Sheet, options: Columns, plan: Plan, like: Any) -> Target | None:
    """Return a file's label columns: as the options say, as the training data has them, or as it declares."""
    if options.levels:
        return Target("levels", named_columns(sheet, options.levels, "--levels"))
    if options.labels:
        names = named_columns(sheet, options.labels, "--labels")
        generic = len(names) == 1 and tables.header_key(names[0]) in _LABEL_NAMES
        return Target("flags" if not generic and are_flags(sheet, names) else "names", names)
    if plan.target is not None and any(map(sheet.find, plan.target.columns)):
        return plan.target._replace(columns=named_columns(sheet, plan.target.columns, "the model's --labels"))
    taken = {tables.header_key(feature.name) for feature in plan.features}
    rest = replace(sheet, columns=[c for c in sheet.columns if tables.header_key(c.name) not in taken])
    if like is not None and len(rest.columns) > 1:
        flags = [column.name for column in rest.columns if column.name in like.hierarchy]
        if len(flags) > 1 and are_flags(sheet, flags):
            return Target("flags", flags)
    if sheet.relation is None:
        return next((Target("names", [c.name]) for c in map(rest.find, _LABEL_NAMES) if c), None)
    target = own_target(sheet) if rest.columns else None
    return target if target and taken.isdisjoint(map(tables.header_key, target.columns)) else None


def plan_for(sheet: Sheet, options: Columns, hierarchy: Hierarchy | None) -> Plan:
    """Decide what each column of the first training file is for."""
    plan = Plan(separator=options.separator)
    plan.target = find_target(sheet, options, plan, None)
    if plan.target is None and (hierarchy is None or sheet.relation is None):
        raise ValueError(
            f"{sheet.path}: no {sheet.noun} holds labels by its name or type; pass --labels or --levels. "
            f"The last {sheet.noun}s are {first_few(list(map(repr, sheet.header[-10:])))}"
        )
    labels = set(plan.target.columns if plan.target else ())
    categorical = set(named_columns(sheet, options.categorical, "--categorical"))
    asked = dict.fromkeys(named_columns(sheet, options.drop, "--drop"), "--drop")
    for name, option in (options.group, "--group"), (options.id, "--id"):
        asked |= dict.fromkeys(named_columns(sheet, [name] if name else [], option), option)
    if both := sorted(labels.intersection(asked)):
        raise ValueError(f"{sheet.path}: {both[0]!r} holds labels, so {asked[both[0]]} cannot name it")
    rest = [column for column in sheet.columns if column.name not in labels]
    for column in rest:
        sought = options.id is None and len(rest) > 1 and column.name not in categorical
        if column.name in asked:
            plan.unused[column.name] = asked[column.name]
        elif (column.kind == "key" or sought) and features.is_id(column, sheet.height):
            plan.unused[column.name] = {"key": "key", "text": "string"}.get(column.kind or "", "id")
        elif isinstance(kind := features.describe(sheet, column, column.name in categorical), str):
            plan.unused[column.name] = kind
        else:
            plan.features.append(kind)
    plan.id = find_id(sheet, options, plan, asked)
    if not plan.features:
        listed = first_few([f"{name!r} ({why})" for name, why in plan.unused.items()]) or "nothing else"
        raise ValueError(
            f"{sheet.path}: no column holds numbers, dates or categories to learn from; beside the labels "
            f"there is {listed}. Turn text into numbers first, such as counts of words"
        )
    return plan


def find_id(sheet: Sheet, options: Columns, plan: Plan, others: Iterable[str] = ()) -> str | None:
    """Return the id column: the option's, the training data's, or one that is no feature nor in `others`."""
    if options.id:
        return named_columns(sheet, [options.id], "--id")[0]
    if options.id is None and plan.id and (column := sheet.find(plan.id)):
        return column.name
    used = {*others, *(feature.name for feature in plan.features), *(plan.target or Target("", ())).columns}
    rest = [c for c in sheet.columns if c.name not in used and (options.id is None or c.kind == "key")]
    # An id that somebody chose comes before the numbers that pandas adds.
    rest.sort(key=lambda c: (c.kind != "key", c.name.startswith(("Unnamed", "__")), not is_id_name(c.name)))
    return next((column.name for column in rest if features.is_id(column, sheet.height)), None)
