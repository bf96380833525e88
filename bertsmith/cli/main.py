"""`bertsmith COMMAND`. Each command's module has an options class `OPTIONS` and a function `run(options)`."""

import difflib
import errno
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import bertsmith
from bertsmith.cli import flags, terminal
from bertsmith.errors import BertsmithError, TrainingStopped

COMMANDS = {
    "prepare": "Turn raw text into a corpus with one sentence a line.",
    "vocab": "Learn a WordPiece vocabulary from a corpus.",
    "create-data": "Turn a corpus into masked TFRecords (create_pretraining_data.py).",
    "inspect": "Summarise records, or a training run.",
    "pretrain": "Train and evaluate on records (run_pretraining.py).",
    "export": "Write a model as a checkpoint, a Hugging Face folder or a SavedModel.",
    "finetune": "Train a classifier, a tagger or a question answerer from a checkpoint.",
    "predict": "Label a file with a fine-tuned model.",
    "fill-mask": "Show a model's best guesses for [MASK].",
    "embed": "Turn sentences into vectors.",
    "attention": "Draw a model's attention heads.",
}
_HELP_FLAGS = {"-h", "--help", "--helpshort", "--helpfull"}
_OS_ERROR_FIXES = {
    errno.ENOSPC: "Free some space and run the same command again; earlier output is intact.",
    errno.EDQUOT: "Free some quota and run the same command again; earlier output is intact.",
    errno.EACCES: "Check the permissions, or choose another path.",
    errno.ENOENT: "Check the path.",
}


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A cluster's locale may be unable to spell a token.
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(run(sys.argv[1:] if arguments is None else arguments))


def run(arguments: Sequence[str]) -> int:
    """Runs one command line and returns its exit status."""
    with terminal.showing_logs():
        try:
            _dispatch(*arguments)
            return 0
        except flags.UsageError as error:
            terminal.error(f"{error} See --help.")
            return 2
        except BertsmithError as error:
            terminal.error(str(error))
        except TrainingStopped as stop:
            terminal.stderr.print(str(stop))
            return 128 + signal.SIGINT if stop.reason == "Ctrl-C" else os.EX_TEMPFAIL
        except BrokenPipeError:  # As after `| head`. Python would complain again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 128 + signal.SIGPIPE
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
            terminal.error(f"{cause}. {_OS_ERROR_FIXES.get(error.errno or 0, '')}".strip())
        except KeyboardInterrupt:
            terminal.error("Interrupted.")
            return 128 + signal.SIGINT
        return 1


def _dispatch(command: str = "--help", *arguments: str) -> None:
    if command in _HELP_FLAGS:
        listing = "\n".join(f"  {name:<13}{summary}" for name, summary in COMMANDS.items())
        print(f"usage: bertsmith COMMAND [--flag=value ...]\n\n{listing}\n\nEach command takes --help.")
        return
    if command == "--version":
        print(f"bertsmith {bertsmith.__version__}")
        return
    if command not in COMMANDS:
        close = difflib.get_close_matches(command, COMMANDS, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise flags.UsageError(f"There is no command {command}.{hint}")
    module = importlib.import_module(f"bertsmith.cli.{command.replace('-', '_')}")
    if _HELP_FLAGS.intersection(arguments):
        print(f"usage: bertsmith {command} [--flag=value ...]\n\n{COMMANDS[command]}\n")
        print(flags.describe(module.OPTIONS))
        return
    module.run(flags.parse(module.OPTIONS, arguments))
