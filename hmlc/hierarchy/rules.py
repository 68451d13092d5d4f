"""Rules between labels that a hierarchy cannot say: exclusion, "none of these", and requirement."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from torch import Tensor

from pcanet_torch._io.tables import suggestion

from .hierarchy import Hierarchy


@dataclass(frozen=True)
class LabelRules:
    """What is known of the labels besides their hierarchy. It is settled after scoring.

    Args:
        exclusive: Groups in which a row has one label at most: `[["indoor", "outdoor"]]`.
        none_of: Labels that mean "none of these": `{"no persons": ["one person", "group"]}`.
        requires: Labels that need one of some others: `{"portrait": ["one person", "group"]}`.

    Example:
        >>> from hmlc.decisions import decide
        >>> h, rules = Hierarchy.flat(["indoor", "outdoor"]), LabelRules([["indoor", "outdoor"]])
        >>> decide([[0.6, 0.7]], h, rules=rules).tolist()
        [[False, True]]
    """

    exclusive: Sequence[Sequence[str]] = ()
    none_of: Mapping[str, Sequence[str]] = field(default_factory=dict)
    requires: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "exclusive", [_names(group) for group in self.exclusive])
        for kind in ("none_of", "requires"):
            if not isinstance(getattr(self, kind), Mapping):
                raise ValueError(f"the rule {kind!r} must map each label to a list of labels")
            object.__setattr__(self, kind, {name: _names(of) for name, of in getattr(self, kind).items()})

    def to_dict(self) -> dict[str, Any]:
        """Return the rules as JSON values, for `from_dict`."""
        return {"exclusive": self.exclusive, "none_of": self.none_of, "requires": self.requires}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "LabelRules":
        """Return the rules in a dict with any of the keys "exclusive", "none_of" and "requires".

        Args:
            saved: The result of `to_dict`, or a JSON file's object.
        """
        known = [rule.name for rule in fields(cls)]
        if not isinstance(saved, Mapping):
            raise ValueError(
                f"the rules must be an object with the keys {', '.join(known)}, got {saved!r:.60}"
            )
        for name in saved:
            if name not in known:
                raise ValueError(
                    f"unknown rule {name!r}{suggestion(str(name), known)}: the rules are {', '.join(known)}"
                )
        return cls(**saved)

    def check(self, hierarchy: Hierarchy) -> None:
        """Raise `ValueError` for an unknown label, or for one that is set against its own ancestor.

        Args:
            hierarchy: The labels that the rules name.
        """
        for name, others in self.requires.items():
            rule_columns(hierarchy, [name, *others])
        opposed = [[name, other] for name, others in self.none_of.items() for other in others]
        for group in (*self.exclusive, *opposed):
            columns = rule_columns(hierarchy, group)
            implied = hierarchy.encode([[name] for name in group])[:, columns]
            for lower, upper in implied.fill_diagonal_(False).nonzero()[:1].tolist():
                raise ValueError(f"the rules set {group[lower]!r} against {group[upper]!r}, which it implies")

    def broken(self, chosen: Tensor, hierarchy: Hierarchy) -> Tensor:
        """Return, as (N, L) bool, the chosen labels that take part in a breach of a rule.

        Args:
            chosen: (N, L) bool.
            hierarchy: The labels that the rules name.
        """
        broken = torch.zeros_like(chosen)
        for group in (rule_columns(hierarchy, names) for names in self.exclusive):
            broken[:, group] |= chosen[:, group].sum(1, keepdim=True) > 1
        for rules, wanted in ((self.none_of, False), (self.requires, True)):
            for name, others in rules.items():
                broken[:, hierarchy.index(name)] |= (
                    chosen[:, rule_columns(hierarchy, others)].any(1) != wanted
                )
        return broken & chosen


def rule_columns(hierarchy: Hierarchy, names: Iterable[str]) -> list[int]:
    try:
        return [hierarchy.index(name) for name in names]
    except ValueError as error:
        raise ValueError(f"in the rules: {error}") from None


def _names(names: Iterable[str]) -> list[str]:
    listed = [] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if not listed or not all(isinstance(name, str) for name in listed):
        raise ValueError(f"a rule needs a list of one or more labels, as text, got {names!r}")
    return listed
