"""The command line: one file a command, which parses, calls and prints.

Commands import their layer when they run, so that `--help` stays quick.
"""
