"""What `reid check` prints."""

from typing import Any

from reid.cli.console import printable

_SHOWN = 10


def print_findings(found: dict[str, Any]) -> None:
    print("{images} images of {people} named people, laid out as {layout}.".format(**found))
    for name in ("counts", "published"):
        if rows := found[name]:
            print()
            for cells in (rows[0], *(row.values() for row in rows)):
                print(" ".join(f"{printable(str('-' if c is None else c)):>10}" for c in cells))
    if any(row["images"] != row["published"] for row in found["published"]):
        print(
            "The counts differ from the published ones, so scores are not comparable with papers'."
        )
    problems = {
        "Unreadable files": found["unreadable"],
        "Sets of identical files": [" = ".join(paths) for paths in found["duplicates"]],
        "People in both training and test": found["people_in_training_and_test"],
        **{f"Queries with no match in {k}": v for k, v in found["queries_with_no_match"].items()},
    }
    print()
    for title, items in problems.items():
        print(f"{title}: {len(items) or 'none'}")
        for item in items[:_SHOWN]:
            print(f"  {printable(item)}")
        if len(items) > _SHOWN:
            print(f"  and {len(items) - _SHOWN} more, which --json lists")
