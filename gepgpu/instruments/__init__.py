"""The commands that turn an instrument's files into an expression matrix."""
