"""In the original's environment, `python original.py VOCAB true|false LINES.json` prints each line's ids.

tests/fixtures/text/original_ids.json holds its answers for lines.json there.
"""

import json
import sys

from absl import flags
from bert import tokenization

flags.FLAGS(["original"])
vocab_file, do_lower_case, lines_file = sys.argv[1:]
tokenizer = tokenization.FullTokenizer(vocab_file, do_lower_case == "true")
with open(lines_file, encoding="utf-8") as file:
    print(json.dumps([tokenizer.convert_tokens_to_ids(tokenizer.tokenize(line)) for line in json.load(file)]))
