"""The constants of the programs. The values here are examples: a card has those of its model.

None of them is a user's text, which could break out of the program. Labels and prompts are read from files.
"""

ONNX_FILE: str = "onnx/model.onnx"
CLS_ID: int = 101
SEP_ID: int = 102
SEPARATOR_IDS: list[int] = [102]  # These stand between the two texts of a pair.
UNKNOWN_ID: int = 100
READS_SEGMENTS: bool = True
MAX_TOKENS: int = 510  # This many tokens of one text fit beside the special ones.
MAX_PAIR_TOKENS: int = 509  # This many tokens of a pair fit beside the special ones.
HEAD_SHARE: float = 1.0  # A cut text has this share from its beginning, and the rest from its end.
EXAMPLE_TEXTS: list[str] = ["A text"]
THRESHOLD: float = 0.5  # A label applies above this probability.
CHINESE: str = "\u4e00-\u9fff"  # Each character in these ranges is a word.
MAX_QUESTION_TOKENS: int = 64
MAX_ANSWER_TOKENS: int = 30
DOC_STRIDE: int = 128  # A window of a long passage begins this many tokens after the last.
NO_ANSWER_THRESHOLD: float | None = None  # With None, every question gets an answer.
HAS_DEFAULT_PROMPT: bool = False
