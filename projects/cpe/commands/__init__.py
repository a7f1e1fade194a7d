"""One module per `cpe` command, each with `add_arguments(parser)` and `run(args)`."""
