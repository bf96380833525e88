"""The command line: the only code that reads flags, draws, or tunes the process."""
