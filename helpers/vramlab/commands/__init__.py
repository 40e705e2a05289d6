"""One module a command. Its docstring is the help, `add_arguments` declares its flags, and `run` does the work.

All are imported on every start, so each imports heavy libraries inside `run`.
"""
