"""The command line. A command parses, calls and prints.

Its layer is imported only when it is called, so that the others start quickly.
"""
