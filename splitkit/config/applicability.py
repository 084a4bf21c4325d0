"""Declares where each option applies. An option that is passed where it would have no effect is an error.

Scripts pass some options for every input, and ignoring those misleads nobody, so they have no condition: --seed,
--separator, --header, --quotes, --encoding and --text. An option that names a column is checked against the table.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from splitkit.config.validation import format_flag
from splitkit.errors import InvalidOptionError, Message, Option


@dataclass(frozen=True)
class OptionCondition:
    """A condition on the other options of a run, which are those passed, those of a stored split and the defaults.

    Attributes:
        cause: The text that follows the flag in the error.
        hint: How to fix the error.
        requires_any: If not empty, at least one of these options must be set.
        excludes: If not empty, this option must not be set.
    """

    cause: Message
    hint: Message
    requires_any: tuple[str, ...] = ()
    excludes: str = ""

    def is_met(self, options: Mapping[str, object]) -> bool:
        has_required_option = not self.requires_any or any(options.get(name) for name in self.requires_any)
        return has_required_option and not options.get(self.excludes)


_REQUIRES_TIME = OptionCondition("has no effect without a time column.", t"Name it with --time.", ("time",))
_REQUIRES_DATA = OptionCondition(
    "has no effect on the stored report of a split.",
    t"Run splitkit check on the split with it, or add --keys.",
    excludes="stored_report",
)

# `stored_report` and `has_class_metric` are not options: the commands that need them pass them as context.
CONDITIONS_BY_OPTION: frozendict[str, tuple[OptionCondition, ...]] = frozendict(
    keys=(OptionCondition(t"and --no-keys contradict each other.", "Give one of them.", excludes="no_keys"),),
    exact=(_REQUIRES_DATA,),
    ignore=(_REQUIRES_DATA,),
    list_columns=(_REQUIRES_DATA,),
    extract=(_REQUIRES_DATA,),
    near=(_REQUIRES_DATA,),
    files=(_REQUIRES_DATA,),
    list_separator=(OptionCondition("applies only to list columns.", t"Add --list, or drop it.", ("list_columns",)),),
    giant=(
        OptionCondition(
            t"has no effect with --time, which samples no components, so no giant arises.",
            t"Drop --giant.",
            excludes="time",
        ),
        OptionCondition("has no effect without keys, since each row is then a component.", t"Drop --giant.", ("keys",)),
    ),
    stratify=(
        OptionCondition(
            t"has nothing to balance, since --time decides each row's split.", "Drop one.", excludes="time"
        ),
    ),
    warm=(
        OptionCondition("is a fraction of the test rows, and folds alone have none.", t"Add --test.", ("test", "time")),
    ),
    since=(_REQUIRES_TIME,),
    gap=(_REQUIRES_TIME,),
    time_format=(_REQUIRES_TIME,),
    allow_missing=(OptionCondition("has no effect without a previous split.", t"Add --keep, or drop it.", ("keep",)),),
    no_shards=(
        OptionCondition(
            "has no effect on a cluster, where each task writes one partition.", "Drop it.", excludes="client"
        ),
    ),
    force=(OptionCondition("replaces existing output.", t"Add --out or --clean, or drop it.", ("out", "clean")),),
    positive=(
        OptionCondition("names a class, and none of these metrics has classes.", "Drop it.", ("has_class_metric",)),
    ),
)


def validate_applicability(explicit_options: Mapping[str, object], context: Mapping[str, object]) -> None:
    """Raise InvalidOptionError for the first of `explicit_options` whose condition does not hold.

    Args:
        explicit_options: The options that the caller passed, by field name.
        context: The other values that the conditions test. They take precedence over `explicit_options`.
    """
    options = {**explicit_options, **context}
    for name, conditions in CONDITIONS_BY_OPTION.items():
        value = explicit_options.get(name)
        if value is None or value is False or value in ("", (), ("",)):  # An empty value clears a stored setting.
            continue
        for condition in conditions:
            if not condition.is_met(options):
                # Python callers spell --no-shards as `shards=False`.
                raise InvalidOptionError(
                    t"{Option(format_flag(name))} {condition.cause}",
                    condition.hint,
                    value=False if name == "no_shards" else value,
                )
