"""The model that made a gallery's embeddings, of which the gallery keeps a copy."""

import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from cluster.base import Floats, InputError, require
from reid.gallery.state import State

if TYPE_CHECKING:
    from reid.models.embedder import Embedder

type Maker = Embedder | str | None
"""What made some embeddings: a model, its fingerprint, or something unknown."""


class OwnModel:
    def __init__(self, gallery: Path, state: State) -> None:
        self._gallery = gallery
        self._state = state
        self._loaded: Embedder | None = None

    def folder(self) -> Path | None:
        with self._state.reading():
            folder = self._gallery / f"model-{self._state.settings.model}"
        return folder if folder.is_dir() else None

    def embedder(self) -> "Embedder":
        from reid.models.embedder import Embedder  # timm takes a second to import

        folder = self.folder()
        if folder is None:
            raise InputError(
                "This gallery holds no model, so it takes only embeddings. To search it with "
                "images, name its model once: reid gallery add --model."
            )
        if not self._loaded or folder.name != f"model-{self._loaded.fingerprint}":
            self._loaded = Embedder.load(folder)
        return self._loaded

    def check(self, embeddings: Floats, maker: Maker) -> None:
        """Refuse embeddings of another model or width."""
        settings = self._state.settings
        given = _fingerprint(maker)
        require(
            not (given and settings.model) or given == settings.model,
            f"This gallery was embedded by model {settings.model}, and these embeddings by "
            f"{given}. Use its own model, or change it with `reid gallery reindex --model`.",
        )
        require(
            settings.dim in (None, embeddings.shape[1]),
            f"The gallery's embeddings have {settings.dim} dimensions and these have "
            f"{embeddings.shape[1]}. Embed both with the same model.",
        )

    def adopt(self, maker: Maker) -> None:
        """Take this as the gallery's model, if it has none."""
        description = self._gallery / f"model-{_fingerprint(maker)}" / "model.json"
        if maker and not isinstance(maker, str) and not description.exists():
            self.save(maker)
        settings = self._state.settings
        settings.model = settings.model or _fingerprint(maker)

    def save(self, model: "Embedder") -> None:
        model.save(self._gallery / f"model-{model.fingerprint}")
        self._loaded = None

    def delete_others(self) -> None:
        for folder in set(self._gallery.glob("model-" + "[0-9a-f]" * 16)) - {self.folder()}:
            shutil.rmtree(folder)


def _fingerprint(maker: Maker) -> str | None:
    if not isinstance(maker, str):
        return maker.fingerprint if maker else None
    require(re.fullmatch(r"[\w.-]{1,64}", maker, re.ASCII), "model must be a model's fingerprint.")
    return maker
