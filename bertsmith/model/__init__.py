"""The encoders and their heads."""

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.model.architecture import Architecture
from bertsmith.model.config import BertConfig
from bertsmith.model.distilbert import DistilBertConfig
from bertsmith.model.modernbert import ModernBertConfig
from bertsmith.model.roberta import RobertaConfig, XlmRobertaConfig

ARCHITECTURES: dict[str, type[Architecture]] = {
    kind.MODEL_TYPE: kind
    for kind in (BertConfig, RobertaConfig, XlmRobertaConfig, DistilBertConfig, ModernBertConfig)
}


def read_config(path: str) -> Architecture:
    """A `bert_config.json`, which is BERT's unless it names another `architecture`."""
    content = files.read_json(path)
    if not isinstance(content, dict) or content.get("architecture", "bert") not in list(ARCHITECTURES):
        raise BertsmithError(f"{path} is not a BERT config, which is one JSON object.")
    config = ARCHITECTURES[content.get("architecture", "bert")].from_dict(content)
    config.validate(source=path)
    return config
