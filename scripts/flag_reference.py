"""`make docs`: prints docs/flags.md, from the options classes."""

from bertsmith.cli import flags
from bertsmith.cli.commands import COMMANDS

INTRODUCTION = """\
# Flags

This page is generated from the options classes by `make docs`. `bertsmith COMMAND --help` prints the same
text, and [in Python](api.md#the-commands) each flag is a field of the command's options class.

Write a flag as `--name=value` or `--name value`. A boolean flag is `--name`, `--noname` or `--name=false`.
A `PATH` may begin with `~`. `PATHS` is a comma list, whose entries may be globs or folders where they are
inputs. Put globs in quotes.

## Flag files

`--flagfile=PATH` reads flags from a file, with one `--name=value` on each line. Lines that begin with `#` are
comments. If a flag is given twice, the last value wins, so flags after `--flagfile` override the file:

```sh
bertsmith pretrain --flagfile=base.flags --learning_rate=2e-4
```"""


def cell(text):
    return text.replace("|", r"\|")


print(INTRODUCTION)
for name, command in COMMANDS.items():
    summary, example = command.help()
    print(f"\n## {name}\n\n{summary}\n\n```sh\n{example}\n```\n")
    print("| flag | values | default | meaning |\n| --- | --- | --- | --- |")
    for flag, values, default, help in flags.reference(command.options_class):
        print(f"| `--{flag}` | {values.replace('|', ', ')} | {default} | {cell(help)} |")
