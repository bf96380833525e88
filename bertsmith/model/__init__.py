"""The encoders and their heads.

An encoder is two files. To add one, follow DistilBERT, which is the shortest example:

1. `NAME_config.py` has its config, a subclass of `Architecture`. That is data: its sizes, the shapes of its
   weights and their names in transformers. It imports no TensorFlow. List it in `ARCHITECTURES` below.
2. `NAME.py` has its forward pass, a subclass of `Network`. List it in `networks.py`.

If its layers are not BERT's, the ONNX export needs them too, in `formats/onnx/encoders.py`.
"""

from bertsmith.model.architecture import Architecture
from bertsmith.model.bert_config import BertConfig
from bertsmith.model.distilbert_config import DistilBertConfig
from bertsmith.model.modernbert_config import ModernBertConfig
from bertsmith.model.roberta_config import CamembertConfig, RobertaConfig, XlmRobertaConfig

ARCHITECTURES: dict[str, type[Architecture]] = {
    config_class.MODEL_TYPE: config_class
    for config_class in (
        BertConfig,
        RobertaConfig,
        XlmRobertaConfig,
        CamembertConfig,
        DistilBertConfig,
        ModernBertConfig,
    )
}
