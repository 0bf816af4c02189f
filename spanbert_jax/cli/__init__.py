"""The `spanbert` command. Each subcommand is a function of its parsed arguments."""
