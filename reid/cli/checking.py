"""What `reid check` prints."""

from typing import Any

from reid.cli.console import printable
from reid.data.table import Dataset

_SHOWN = 10


def print_findings(found: dict[str, Any], dataset: Dataset) -> None:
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
        "Whole frames, by their shape": found["whole_frames"],
        "Pictures left out": found["left_out"],
        **{
            f"Queries with no match that counts in {setting}": list(map(dataset.place, paths))
            for setting, paths in found["queries_with_no_match"].items()
        },
        **{f"Refused by reid {verb}": causes for verb, causes in found["refused"].items()},
    }
    print()
    for title, items in problems.items():
        print(f"{title}: {len(items) or 'none'}")
        for item in items[:_SHOWN]:
            print(f"  {printable(item)}")
        if len(items) > _SHOWN:
            print(f"  and {len(items) - _SHOWN} more, which --json lists")
