"""The subcommands that are no job. Each module has a `main(arguments)`."""
