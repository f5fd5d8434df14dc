"""Notes that compare scored rows with the model's profile of each column."""

from collections.abc import Callable, Sequence

from shardfm.core.profile import ColumnCounts, ColumnProfile

_MAX_LISTED_COLUMNS = 40
_MIN_UNSEEN_SHARE = 0.0005
_MIN_MISSING_CHANGE = 0.1


def _format_shares(title: str, shares: list[tuple[str, float, float]]) -> str:
    """`shares` holds (column name, actual share, expected share). Largest changes come first."""
    shares = sorted(shares, key=lambda item: -abs(item[1] - item[2]))
    cells = [f"{name!r} {actual:.1%} ({expected:.1%})" for name, actual, expected in shares]
    suffix = ", ..." * (len(cells) > _MAX_LISTED_COLUMNS)
    return f"{title}: {', '.join(cells[:_MAX_LISTED_COLUMNS])}{suffix}"


def report_column_shares(
    profile: Sequence[ColumnProfile], counts: ColumnCounts, note: Callable[[str], None]
) -> None:
    unseen_shares = [
        (column.name, share, column.unseen_share)
        for column, share in zip(profile, counts.unseen_shares, strict=True)
        if share >= _MIN_UNSEEN_SHARE
    ]
    missing_shares = [
        (column.name, share, column.missing_share)
        for column, share in zip(profile, counts.missing_shares, strict=True)
        if abs(share - column.missing_share) >= _MIN_MISSING_CHANGE
    ]
    if unseen_shares:
        note(_format_shares("Unseen values (in parentheses, in validation)", unseen_shares))
    if missing_shares:
        note(_format_shares("Missing values (in parentheses, in training)", missing_shares))
