"""Parts of a model that training leaves as the checkpoint has them."""

import dataclasses
import re

from bertsmith.errors import BertsmithError
from bertsmith.model.config import BertConfig
from bertsmith.options import CommaList, Options, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class FreezeOptions(Options):
    freeze: CommaList | None = option(
        None, "What to leave untrained: embeddings, a number N for the first N layers, embeddings,N or none."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"none|embeddings(,\d{1,9})?|\d{1,9}(,embeddings)?|", ",".join(self._frozen)):
            raise BertsmithError(
                f"--freeze is {self.freeze}, but must be embeddings, a number of layers, or both, as in "
                "embeddings,2."
            )

    @property
    def _frozen(self) -> list[str]:
        return [word.strip() for word in (self.freeze or "").split(",")]

    def frozen_scopes(self, config: BertConfig) -> tuple[str, ...]:
        """How the names of the frozen weights begin."""
        layers = sum(int(word) for word in self._frozen if word.isdecimal())
        if layers > config.num_hidden_layers:
            raise BertsmithError(
                f"--freeze names {layers} layers, and the model has {config.num_hidden_layers}. Lower it."
            )
        embeddings = ("bert/embeddings/",) * ("embeddings" in self._frozen)
        return embeddings + tuple(f"bert/encoder/layer_{index}/" for index in range(layers))
