"""The one list of rankers. Evaluation, galleries, the command line, HTTP and tuning all read it.

A ranker is a function whose keyword arguments are its settings. It takes the gallery's
`Candidates`, and returns a `Scorer` for any queries. One that looks at the other queries instead
takes all the `Images`, and returns a `SliceScorer`; it cannot be served.
"""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args, get_origin

from cluster.base import require

if TYPE_CHECKING:
    from reid.config import TrainConfig

type RankerSettings = dict[str, Any]
type SettingsByRanker = Mapping[str, RankerSettings]


class Ranker(NamedTuple):
    """What to know about a ranker without loading it, so that `reid --help` stays quick.

    Attributes:
        function: As "module:name".
        k: The name of the setting that sizes its neighbourhoods, for reports to vary.
    """

    function: str
    k: str | None = None
    sees_other_queries: bool = False
    needs_cameras: bool = False

    @property
    def prepare(self) -> Callable[..., Any]:
        return pkgutil.resolve_name(self.function)


RANKERS = {
    "cosine": Ranker("reid.ranking.cosine:cosine"),
    "block": Ranker("reid.ranking.block:block"),
    "anfi": Ranker("reid.ranking.anfi:anfi", k="k"),
    "aim": Ranker("reid.ranking.aim:aim", k="k1"),
    "k_reciprocal": Ranker("reid.ranking.reciprocal:k_reciprocal", k="k1", sees_other_queries=True),
    "ca_jaccard": Ranker(
        "reid.ranking.reciprocal:ca_jaccard",
        "k1_inter",
        sees_other_queries=True,
        needs_cameras=True,
    ),
    "gcr": Ranker(
        "reid.ranking.propagation:gcr", "k1", sees_other_queries=True, needs_cameras=True
    ),
    "cheb_gr": Ranker("reid.ranking.propagation:cheb_gr", sees_other_queries=True),
}
SERVED = tuple(name for name, ranker in RANKERS.items() if not ranker.sees_other_queries)


def ranker_named(name: str) -> Ranker:
    require(
        name in RANKERS, f"There is no ranker named {name!r}; choose from {', '.join(RANKERS)}."
    )
    return RANKERS[name]


@cache
def setting_types(ranker: str) -> RankerSettings:
    _, *settings = inspect.signature(ranker_named(ranker).prepare).parameters.values()
    return {setting.name: setting.annotation for setting in settings}


def takes_head(ranker: str) -> bool:
    """Say whether a ranker should be given the model's ANFI head."""
    return "head" in setting_types(ranker)


def check_settings(ranker: str, settings: Mapping[str, object]) -> None:
    """Refuse a setting that the ranker does not have, or a value of the wrong type."""
    known = setting_types(ranker)
    for name, value in settings.items():
        require(
            name in known, f"{ranker} has no setting {name}; it has {', '.join(known) or 'none'}."
        )
        kind = known[name]
        if get_origin(kind) is Literal:
            choices = " or ".join(get_args(kind))
            require(value in get_args(kind), f"{name} must be {choices}, not {value!r}.")
        else:
            plain = value.tolist() if hasattr(value, "tolist") else value  # NumPy's scalars
            fits = isinstance(plain, kind) or (isinstance(plain, int) and isinstance(0.5, kind))
            require(fits, f"{name} must be {getattr(kind, '__name__', kind)}, not {value!r}.")


def settings_in(config: "TrainConfig") -> dict[str, RankerSettings]:
    """Return the rankers' settings that a config holds, each in the section of its name."""
    sections = {name: vars(config)[name].values() for name in RANKERS if name in vars(config)}
    return {
        name: {key: value for key, value in section.items() if key in setting_types(name)}
        for name, section in sections.items()
    }
