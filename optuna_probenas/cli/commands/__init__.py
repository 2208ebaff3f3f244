"""One module per subcommand of `probenas`."""
