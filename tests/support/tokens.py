"""Text to a BERT's inputs, with any release of tokenizers."""

import json
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


def tokenized(tokenizer_file, sentences, length=None):
    """Padded or cut to `length`, or else padded to the longest."""
    settings = json.loads(Path(tokenizer_file).read_bytes()) | {"padding": None, "truncation": None}
    tokenizer = Tokenizer.from_str(json.dumps(settings))
    encoded = (tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer).encode_batch(sentences)
    length = length or max(map(len, encoded))
    return {
        name: np.array([(getattr(each, field) + [0] * length)[:length] for each in encoded])
        for name, field in FIELDS.items()
    }
