"""The short card that a model's folder carries."""

from typing import Any

from reid.config import ModelConfig

type Provenance = dict[str, Any]
"""What a model was trained on, and how it scored: `trained` in its model.json."""

_TEXT = """\
# Model card

A visible-infrared person re-identification model, made with reid: `{backbone}` at {height}x{width},
giving {dim} numbers for a crop of one person.

## Data and recipe

{training}

## Verdict

{verdict}

## Scores

{scores}

## Intended use

Finding candidates for the same person across the cameras that it was trained on, for a person to
check. Use it only where you have a lawful basis for the pictures and for the search.

## Limits

- A match is a lead, never proof of who someone is. It rests on clothes and build, not on faces.
- On other cameras, or after a change of clothes, it may do far worse than any score above.
- Its errors have not been measured by age, sex, skin tone or disability.
- The weights derive from pictures of people. Erasing someone from a gallery does not change them.
"""


def card(config: ModelConfig, dim: int, trained: Provenance) -> str:
    training = "Not recorded."
    if {"images", "recipe", "epoch", "layout"} <= trained.keys():
        images = " and ".join(f"{count} {name}" for name, count in trained["images"].items())
        training = (
            f"{images} images, laid out as `{trained['layout']}`. `recipe={trained['recipe']}`, "
            f"epoch {trained['epoch']}."
        )
    rows = [
        f"| {setting} | {ranker} | {figures['rank1']:.1f} | {figures['map']:.1f} |"
        for ranker, settings in trained.get("scores", {}).items()
        for setting, figures in settings.items()
    ]
    head = [
        "On the data's test split, in percent.\n",
        "| Setting | Ranker | Rank-1 | mAP |",
        "|---" * 4 + "|",
    ]
    scores = "\n".join(head + rows) if rows else "None: the data had no labelled test split."
    verdict = "\n\n".join(trained.get("verdict", {}).get("findings", ["Not recorded."]))
    shape = vars(config) | {"dim": dim}
    return _TEXT.format(**shape, training=training, verdict=verdict, scores=scores)
