"""Run by the transformers peer. `make FOLDER CORPUS` saves tiny random models of each kind, with their own
tokenizers. `run JOBS.json` computes with them, or with exports, and saves the results beside the jobs.
"""

import json
import sys
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

HEADS = ("MaskedLM", "SequenceClassification", "TokenClassification", "QuestionAnswering")
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
ROBERTA = SIZES | {"max_position_embeddings": 66, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
MODERN = SIZES | {"num_hidden_layers": 5, "local_attention": 8, "max_position_embeddings": 64}
# Each kind's class of config, its settings, and its tokenizer.
KINDS = {
    "roberta": ("Roberta", ROBERTA, "bpe"),
    "xlm-roberta": ("XLMRoberta", ROBERTA, "unigram"),
    "camembert": ("Camembert", ROBERTA, "unigram"),
    "distilbert": ("DistilBert", {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24}, "wordpiece"),
    "modernbert": ("ModernBert", MODERN | {"classifier_pooling": "mean"}, "nfc-bpe"),
    "modernbert-cls": (
        "ModernBert",
        MODERN | {"num_hidden_layers": 4, "classifier_activation": "silu"},
        "nfc-bpe",
    ),
    "bert-unigram": ("Bert", SIZES, "unigram"),
    "bert-markers": ("Bert", SIZES, "markers"),
}


def learned(kind, corpus):
    angled, square = (
        ["<s>", "<pad>", "</s>", "<unk>", "<mask>"],
        ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]"],
    )
    if kind in ("wordpiece", "markers"):
        ids = {token: index for index, token in enumerate((corpus.parent / "vocab.txt").read_text().split())}
        tokenizer = transformers.BertTokenizer(ids)
        if kind == "markers":
            tokenizer.add_special_tokens({"additional_special_tokens": ["[E1]"]})
            tokenizer.add_tokens(["lighthouse"])
        return tokenizer
    if "unigram" in kind:
        backend = tokenizers.Tokenizer(models.Unigram())
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        backend.train(
            [str(corpus)], trainers.UnigramTrainer(vocab_size=150, special_tokens=angled, unk_token="<unk>")
        )
        return transformers.XLMRobertaTokenizer(
            list(map(tuple, json.loads(backend.to_str())["model"]["vocab"]))
        )
    backend = tokenizers.Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    settings = {"vocab_size": 330, "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    backend.train(
        [str(corpus)], trainers.BpeTrainer(special_tokens=angled if kind == "bpe" else [], **settings)
    )
    if kind == "bpe":
        model = json.loads(backend.to_str())["model"]
        return transformers.RobertaTokenizer(model["vocab"], list(map(tuple, model["merges"])))
    backend.normalizer = normalizers.NFC()
    backend.add_special_tokens(square)
    backend.add_tokens(["   "])
    backend.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]",
        "[CLS] $A [SEP] $B [SEP]",
        [(name, backend.token_to_id(name)) for name in square[1:3]],
    )
    names = {f"{token[1:-1].lower()}_token": token for token in square}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **names)


def make(folder, corpus):
    for kind, (prefix, settings, tokenizer_kind) in KINDS.items():
        tokenizer = learned(tokenizer_kind, Path(corpus))
        ids = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
        for head in HEADS:
            torch.manual_seed(0)
            labels = {"id2label": {0: "O", 1: "B-a", 2: "I-a"}} if "Classification" in head else {}
            config = getattr(transformers, f"{prefix}Config")(**settings, **ids, **labels)
            model = getattr(transformers, f"{prefix}For{head}")(config)
            for name, weight in model.named_parameters():  # Large, so that a wrong detail shows.
                weight.data.normal_("norm.weight" in name.lower(), 0.3)
            for saved in (model, tokenizer):
                saved.save_pretrained(Path(folder, kind, head))


def run(folder, head, texts, pairs=None, masked=None, top=None):
    """With `masked`, each text has that position hidden, and the loss's gradients are returned too."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    auto_class = getattr(transformers, f"AutoModelFor{head}")
    model, info = auto_class.from_pretrained(folder, output_loading_info=True, attn_implementation="eager")
    inputs = tokenizer(texts, pairs, padding=True, return_tensors="pt", return_offsets_mapping=True)
    found = {name: value.numpy().copy() for name, value in inputs.items()}
    del inputs["offset_mapping"]
    if masked:
        inputs["labels"] = torch.full_like(inputs["input_ids"], -100)
        inputs["labels"][:, masked] = inputs["input_ids"][:, masked]
        inputs["input_ids"][:, masked] = tokenizer.mask_token_id
    outputs = model.float()(**inputs, output_attentions=not top)
    for name, value in outputs.items():
        found[name] = (torch.stack(value) if isinstance(value, tuple) else value).detach().numpy()
    found["logits"] = found.get("logits", np.zeros(0))[..., :top]
    if masked:
        outputs.loss.backward()
        weights = model.named_parameters(remove_duplicate=False)
        found |= {
            f"gradient {name}": weight.grad.numpy() for name, weight in weights if weight.grad is not None
        }
    problems = [str(key) for keys in info.values() for key in keys]
    return found | {"class": type(model).__name__, "problems": np.array(problems, str)}


if __name__ == "__main__":
    if sys.argv[1] == "make":
        make(*sys.argv[2:])
    else:
        for name, job in json.loads((path := Path(sys.argv[2])).read_text()).items():
            np.savez(path.parent / f"{name}.npz", **run(**job))
