"""`bertsmith COMMAND`: runs it, and turns each way that it can end into a message and an exit status."""

import atexit
import contextlib
import errno
import io
import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import bertsmith
from bertsmith.cli import flags, terminal
from bertsmith.cli.commands import (
    COMMANDS,
    GROUPS,
    MAIN_FLAGS,
    PREPARING,
    RUN_EXAMPLE,
    RUN_SUMMARY,
    RUN_USAGE,
    TRAINING,
)
from bertsmith.errors import BertsmithError, TrainingStopped
from bertsmith.estimator import stopping
from bertsmith.estimator.bfloat16 import cpu_has_bfloat16, onednn_lacks
from bertsmith.machine import runtime
from bertsmith.machine.gpus import check_gpus, has_nvidia_gpu
from bertsmith.options import Options
from bertsmith.runs.stored import read_settings
from bertsmith.tf1 import runner

_HELP_FLAGS = {"-h", "--help", "--helpshort", "--helpfull"}
_OS_ERROR_FIXES = {
    errno.ENOSPC: "Free some space and run the same command again; earlier output is intact.",
    errno.EDQUOT: "Free some quota and run the same command again; earlier output is intact.",
    errno.EFBIG: "Raise the limit on a file's size and run the same command again; earlier output is intact.",
    errno.EACCES: "Check the permissions, or choose another path.",
    errno.ENOENT: "Check the path.",
}


def main(arguments: Sequence[str] | None = None, options_class: type[Options] | None = None) -> NoReturn:
    """Runs the command line and exits.

    `options_class` stands in for the command's own, to give it other defaults.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # A cluster's locale may be unable to spell a token.
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(signal.signal, signal.SIGUSR1, signal.SIG_IGN)  # TensorFlow takes a second to shut down.
    sys.exit(run(sys.argv[1:] if arguments is None else arguments, options_class))


def run(arguments: Sequence[str], options_class: type[Options] | None = None) -> int:
    """Runs one command line and returns its exit status."""
    with terminal.showing_logs():
        if arguments and arguments[0] == "run":
            return _run_old_script(*arguments[1:])
        try:
            _dispatch(options_class, *arguments)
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


def _run_old_script(*words: str) -> int:
    """Runs `bertsmith run`. Any error but ours ends the process as it would under `python`."""
    is_module = words[:1] == ("-m",)
    if is_module:
        words = words[1:]
    target, *arguments = words or [""]
    if target in _HELP_FLAGS:
        print(f"usage: {RUN_USAGE}\n\n{RUN_SUMMARY}\n\nexample:\n{RUN_EXAMPLE}")
        return 0
    if not target or target.startswith("-"):
        terminal.error("Give run a script, or -m and a module, and the flags after that. See --help.")
        return 2
    runtime.tune_memory(on_accelerator=has_nvidia_gpu())
    try:
        check_gpus(before_a_script=True)
        runner.run(target, arguments, is_module=is_module)
    except BertsmithError as error:
        terminal.error(str(error))
        return 1
    return 0


def _dispatch(options_class: type[Options] | None, name: str = "--help", *arguments: str) -> None:
    if name in _HELP_FLAGS:
        print("usage: bertsmith COMMAND [--flag=value ...]")
        for title, group in GROUPS.items():
            print(f"\n{title}:", *(f"  {each:<13}{group[each].help()[0]}" for each in group), sep="\n")
        print(f"\nOld code:\n  {'run':<13}{RUN_SUMMARY}")
        print("\n`bertsmith COMMAND --help` gives an example and the flags.")
    elif name == "--version":
        print(f"bertsmith {bertsmith.__version__}")
    elif name not in COMMANDS:
        raise flags.UsageError(f"There is no command {name}.{flags.suggestion(name, [*COMMANDS, 'run'])}")
    elif _HELP_FLAGS.intersection(arguments):
        print(f"usage: bertsmith {name} [--flag=value ...]\n")
        print(*COMMANDS[name].help(), sep="\n\nexample:\n")
        print(f"\n{flags.describe(COMMANDS[name].options_class, MAIN_FLAGS[name].split())}")
    else:
        _run_command(name, flags.parse(options_class or COMMANDS[name].options_class, arguments))


def _run_command(name: str, options: Options) -> None:
    given = options.as_flags()
    # An export computes on the CPU, and TensorFlow would claim memory on every GPU that it sees.
    if name == "export":
        runtime.hide_gpus()
    with stopping.at_once(given["output_dir"]) if name in TRAINING else contextlib.nullcontext():
        if name not in PREPARING:
            on_accelerator = "use_tpu" in given or has_nvidia_gpu()
            if name in TRAINING and not on_accelerator:
                _start_for_training_on_cpu(options)
            else:
                runtime.start_tensorflow(on_accelerator=on_accelerator)
        with terminal.progress() as progress, _naming_flags(options):
            result = getattr(bertsmith, COMMANDS[name].function)(options, progress=progress)
    COMMANDS[name].report(options, result)


@contextlib.contextmanager
def _naming_flags(options: Options) -> Iterator[None]:
    """Rewrites the `arguments` that the engine's errors name as the flags that they are here."""
    try:
        yield
    except BertsmithError as error:
        message = re.sub(
            r"`(\w+)`", lambda name: f"--{name[1]}" if name[1] in vars(options) else name[0], str(error)
        )
        raise BertsmithError(message) from error


def _start_for_training_on_cpu(options: Any) -> None:
    """Starts TensorFlow with the kernels that suit the run's precision."""
    precision = _expected_precision(options)
    if onednn_lacks(precision):
        runtime.avoid_onednn()
    runtime.start_tensorflow(on_accelerator=False)
    if precision == "bfloat16" and not onednn_lacks(precision):
        runtime.speed_up_bfloat16()


def _expected_precision(options: Any) -> str:
    """Returns the precision that was given, or else that of the run which resumes, or else the default."""
    default = options.default_precision if cpu_has_bfloat16() else "float32"
    return options.precision or read_settings(options.output_dir).get("precision") or default
